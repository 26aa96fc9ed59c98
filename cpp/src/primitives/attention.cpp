#include "primitives/attention.h"

#include <algorithm>
#include <cmath>

#include "graph/control_primitives.h"
#include "primitives/along_axis.h"
#include "primitives/primitives.h"

namespace hetu {

Shape scores_shape(Value q, Value k) { return q.shape().slice(0, 3).followed_by({k.shape()[2]}); }

namespace {

Shape output_shape(Value q, Value v) { return q.shape().slice(0, 3).followed_by({v.shape()[3]}); }

Value hide_future(Value scores) {
  const int64_t queries = scores.shape()[2];
  const int64_t keys = scores.shape()[3];
  const Value last_seen = iota(scores.graph(), queries, DType::Float64) + static_cast<double>(keys - queries);
  const Value hidden = less(reshape(last_seen, {queries, 1}), iota(scores.graph(), keys, DType::Float64));
  return select(cast(hidden, scores.dtype()), fill_like(scores, -HUGE_VAL), scores);
}

Value drop_weights(Value weights, const Values& random_inputs, const Attributes& attributes) {
  const Value draws =
      weights.graph().emit(kRandomUniform, random_inputs, {{DType::Float32, weights.shape()}},
                           with_draws({{"number", attributes.integer("number")}}, draws_in(attributes)));
  const double keep_prob = attributes.number("keep_prob");
  return masked(weights, less(draws, fill_like(draws, keep_prob)), keep_prob);
}

/// The output of a `kAttention`, by way of the whole matrix of scores.
Value written_out(const Values& inputs, const Attributes& attributes) {
  const auto wide = [&](size_t input) { return cast(inputs[input], arithmetic_dtype(inputs[0].dtype())); };
  const Value q = wide(0);
  const Value k = wide(1);
  const Value v = wide(2);
  // The heads that share their keys are one head with more queries.
  const int64_t rows = q.shape()[1] / std::max<int64_t>(k.shape()[1], 1) * q.shape()[2];
  const auto grouped = [&](Value x) { return reshape(x, k.shape().slice(0, 2).followed_by({rows, x.shape()[3]})); };
  Value scores = reshape(matmul(grouped(q), swap_axes(k)), scores_shape(q, k)) * attributes.number("scale");
  const bool has_mask = attributes.flag("masked");
  if (has_mask) scores = scores + wide(kAttentionMask);
  if (attributes.flag("causal")) scores = hide_future(scores);
  Value weights = emit(kSoftmax, {scores}, scores.shape());
  if (attributes.number("keep_prob") < 1) {
    weights = drop_weights(weights, {inputs.begin() + (has_mask ? 4 : 3), inputs.end()}, attributes);
  }
  return cast(reshape(matmul(grouped(weights), v), output_shape(q, v)), inputs[0].dtype());
}

/// Decomposes a gradient. The forward's outputs are computed anew, so second derivatives need not pass through them.
template <size_t... Wanted>
Values gradients_written_out(const Values& inputs, const Attributes& attributes) {
  Values forward(inputs.begin(), inputs.end() - 3);
  // Backpropagation needs targets that were the last to be emitted.
  ((forward[Wanted] = identity(forward[Wanted])), ...);
  Values gradients = differentiate(written_out(forward, attributes), inputs.back(), {forward[Wanted]...});
  for (Value& gradient : gradients) gradient = gradient ? cast(gradient, inputs[0].dtype()) : gradient;
  return gradients;
}

Value emit_gradient(const Primitive& primitive, Value output, Value gradient, std::vector<TensorType> types) {
  Values inputs = output.producer->inputs;
  inputs.insert(inputs.end(), {output, output.sibling(1), gradient});
  return output.graph().emit(primitive, std::move(inputs), std::move(types), output.producer->attributes);
}

Values gradients_of_attention(const Backward& op) {
  const Value dq = attention_gradient(op.output, op.gradient);
  Values gradients{dq, dq.sibling(1), dq.sibling(2)};
  if (op.attributes.flag("masked")) {
    // Adding one number to all of a query's scores changes nothing.
    const Value mask = op[kAttentionMask];
    const TensorType stored{op[0].dtype(), mask.shape()};
    gradients.push_back(
        mask.shape()[3] == 1
            ? fill_like(mask, 0)
            : cast(emit_gradient(kAttentionMaskGradient, op.output, op.gradient, {stored}), mask.dtype()));
  }
  return gradients;
}

/// For so many products across the width of q and of v, without the scores that are hidden.
template <int OfKeys, int OfValues>
double attention_flops(const Instruction& instruction) {
  const Shape& q = instruction.inputs[0].shape();
  const Shape& v = instruction.inputs[2].shape();
  const auto queries = static_cast<double>(q[2]);
  const auto keys = static_cast<double>(v[2]);
  const double seeing = std::min(queries, keys);
  const double scores = instruction.attributes.flag("causal") ? seeing * (keys - (seeing - 1) / 2) : queries * keys;
  return 2 * scores * static_cast<double>(q[0] * q[1]) * static_cast<double>(OfKeys * q[3] + OfValues * v[3]);
}

// Dropout has a draw for each key where the first output has one for each element of its width.
Attributes attributes_of_heads(const Instruction& whole, const Part& part) {
  if (whole.attributes.number("keep_prob") == 1) return whole.attributes;
  const auto scaled = [&](int64_t count) { return count / whole.types[0].shape[3] * whole.inputs[1].shape()[2]; };
  Runs draws = part.runs;
  draws.first = scaled(draws.first);
  for (Runs::Gap& gap : std::span(draws.gaps).first(draws.count)) gap = {scaled(gap.period), scaled(gap.length)};
  return with_draws(whole.attributes, draws);
}

AxisLabels labels_of_attention(const Instruction& instruction) {
  AxisLabels labels = leading_axes(instruction, 2);
  labels.attributes_of = attributes_of_heads;
  for (int axis = 0; instruction.attributes.flag("masked") && axis < 2; ++axis) {
    if (instruction.inputs[3].shape()[axis] == 1) labels.inputs[3][axis] = AxisLabels::kWhole;
  }
  return labels;
}

}  // namespace

const Primitive kAttention{"attention",         PrimitiveKind::Kernel, gradients_of_attention,
                           labels_of_attention, attention_flops<1, 1>, PrecisionClass::Half,
                           kOutOfPlace,         {.factors = 3}};

const Primitive kAttentionGradient{"attention_gradient",  PrimitiveKind::Kernel,
                                   kNoGradientRule,       labels_of_attention,
                                   attention_flops<3, 2>, PrecisionClass::Half,
                                   kOutOfPlace,           {.decompose = gradients_written_out<0, 1, 2>, .factors = 3}};

const Primitive kAttentionMaskGradient{"attention_mask_gradient",
                                       PrimitiveKind::Kernel,
                                       kNoGradientRule,
                                       unsharded,
                                       attention_flops<1, 1>,
                                       PrecisionClass::Half,
                                       kOutOfPlace,
                                       {.decompose = gradients_written_out<kAttentionMask>, .factors = 3}};

Value attention(Value q, Value k, Value v, const AttentionOptions& options) {
  const auto& [mask, scale, causal, keep_prob, draws] = options;
  Values inputs = mask ? Values{q, k, v, mask} : Values{q, k, v};
  const bool empty =
      std::ranges::any_of(inputs, [](Value input) { return input.count() == 0; }) && !q.graph().infers_types;
  if (draws) inputs.insert(inputs.end(), draws.producer->inputs.begin(), draws.producer->inputs.end());
  Attributes attributes{{"masked", static_cast<bool>(mask)},
                        {"scale", scale},
                        {"causal", causal},
                        {"keep_prob", keep_prob},
                        {"number", draws ? draws.producer->attributes.integer("number") : 0}};
  if (draws) attributes = with_draws(attributes, draws_in(draws.producer->attributes));
  if (empty) return written_out(inputs, attributes);
  const TensorType statistics{arithmetic_dtype(q.dtype()), q.shape().slice(0, 3).followed_by({2})};
  return q.graph().emit(kAttention, std::move(inputs), {{q.dtype(), output_shape(q, v)}, statistics}, attributes);
}

Value attention_gradient(Value output, Value gradient) {
  return emit_gradient(kAttentionGradient, output, gradient,
                       {output.operand(0).type(), output.operand(1).type(), output.operand(2).type()});
}

}  // namespace hetu
