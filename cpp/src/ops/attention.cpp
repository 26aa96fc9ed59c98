#include "hetu/ops/attention.h"

#include <algorithm>
#include <cmath>

#include "graph/control_primitives.h"
#include "ops/along_axis.h"
#include "ops/attention.h"
#include "ops/primitives.h"

namespace hetu {
namespace {

constexpr size_t kMask = 3;

Shape scores_shape(Value q, Value k) { return q.shape().slice(0, 3).followed_by({k.shape()[2]}); }
Shape output_shape(Value q, Value v) { return q.shape().slice(0, 3).followed_by({v.shape()[3]}); }

Value hide_future(Value scores) {
  const int64_t queries = scores.shape()[2];
  const int64_t keys = scores.shape()[3];
  const Value last_seen = iota(scores.graph(), queries, DType::Float64) + static_cast<double>(keys - queries);
  const Value hidden = less(reshape(last_seen, {queries, 1}), iota(scores.graph(), keys, DType::Float64));
  return select(cast(hidden, scores.dtype()), fill_like(scores, -HUGE_VAL), scores);
}

Value drop_weights(Value weights, const Values& random_inputs, const Attributes& attributes) {
  const Value draws = weights.graph().emit(kRandomUniform, random_inputs, {{DType::Float32, weights.shape()}},
                                           {{"number", attributes.integer("number")}});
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
  if (has_mask) scores = scores + wide(kMask);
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
  const Values forward(inputs.begin(), inputs.end() - 3);
  return differentiate(written_out(forward, attributes), inputs.back(), {forward[Wanted]...});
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
    const Value mask = op[kMask];
    gradients.push_back(mask.shape()[3] == 1
                            ? fill_like(mask, 0)
                            : emit_gradient(kAttentionMaskGradient, op.output, op.gradient, {mask.type()}));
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

void require_operands(Value q, Value k, Value v) {
  require_shape(q.rank() == 4 && k.rank() == 4 && v.rank() == 4,
                "the queries {}, keys {} and values {} must each be (batch, heads, length, width)", q, k, v);
  require_shape(k.shape().slice(0, 3) == v.shape().slice(0, 3),
                "the keys {} and values {} must have the same batch, heads and length", k, v);
  require_shape(q.shape()[0] == k.shape()[0] && q.shape()[3] == k.shape()[3],
                "the queries {} and keys {} must have the same batch and width", q, k);
  const int64_t heads = q.shape()[1];
  require_shape(k.shape()[1] == 0 ? heads == 0 : heads % k.shape()[1] == 0,
                "the {} heads of the queries {} must be a multiple of the {} heads of the keys {}", heads, q,
                k.shape()[1], k);
}

/// Fed bools become floats on their way in.
bool was_bool(Value x) {
  while (x.dtype() != DType::Bool &&
         (x.made_by(kCopy) || x.made_by(kSwitch) || x.producer->primitive->kind == PrimitiveKind::View)) {
    x = x.operand(0);
  }
  return x.dtype() == DType::Bool;
}

Value checked_mask(const Lowering& op, Value mask) {
  require(!was_bool(mask), ErrorKind::Type,
          "the mask is added to the scores, so it cannot be of bools. Give 0 to show a key and -inf to hide it");
  const Shape scores = scores_shape(op[0], op[1]);
  const auto fits = [](int64_t from, int64_t to) { return from == to || from == 1; };
  require_shape(
      mask.rank() <= 4 && std::equal(mask.shape().begin(), mask.shape().end(), scores.end() - mask.rank(), fits),
      "the mask {} must broadcast to (batch, heads, queries, keys), which is {}", mask, scores);
  return reshape(mask, Shape::filled(4 - mask.rank(), 1).followed_by(mask.shape()));
}

/// A GPU computes on the operands as they came if all are of one half width.
Values operands_of(const Lowering& op) {
  Values given;
  for (size_t i = 0; i < op.inputs().size(); ++i) given.push_back(op.outputs_of(i).front());
  const DType dtype = given[0].dtype();
  const bool half = is_half(dtype) && std::ranges::all_of(given, [&](Value x) { return x.dtype() == dtype; });
  return half && !op.graph.origin.device.is_cpu() ? given : op.inputs();
}

Value lower_attention(Lowering& op) {
  require_operands(op[0], op[1], op[2]);
  const Values x = operands_of(op);
  const auto width = static_cast<double>(std::max<int64_t>(op[0].shape()[3], 1));
  const double keep_prob = op.context.training ? op.number("keep_prob") : 1;
  return attention(x[0], x[1], x[2],
                   {.mask = x.size() > kMask ? checked_mask(op, x[kMask]) : Value{},
                    .scale = op.flag("scaled") ? op.number("scale") : 1 / std::sqrt(width),
                    .causal = op.flag("causal"),
                    .keep_prob = keep_prob,
                    .draws = keep_prob < 1 ? random_uniform(op, {}) : Value{}});
}

const Operator kAttentionOp{"attention", {.random = true}, lower_attention};

}  // namespace

const Primitive kAttention{.name = "attention", .gradient = gradients_of_attention, .flops = attention_flops<1, 1>};

const Primitive kAttentionGradient{
    .name = "attention_gradient", .decompose = gradients_written_out<0, 1, 2>, .flops = attention_flops<3, 2>};

const Primitive kAttentionMaskGradient{
    .name = "attention_mask_gradient", .decompose = gradients_written_out<kMask>, .flops = attention_flops<1, 1>};

Value attention(Value q, Value k, Value v, const AttentionOptions& options) {
  const auto& [mask, scale, causal, keep_prob, draws] = options;
  Values inputs = mask ? Values{q, k, v, mask} : Values{q, k, v};
  const bool empty = std::ranges::any_of(inputs, [](Value input) { return input.shape().elements() == 0; });
  if (draws) inputs.insert(inputs.end(), draws.producer->inputs.begin(), draws.producer->inputs.end());
  const Attributes attributes{{"masked", static_cast<bool>(mask)},
                              {"scale", scale},
                              {"causal", causal},
                              {"keep_prob", keep_prob},
                              {"number", draws ? draws.producer->attributes.integer("number") : 0}};
  if (empty) return written_out(inputs, attributes);
  const TensorType statistics{arithmetic_dtype(q.dtype()), q.shape().slice(0, 3).followed_by({2})};
  return q.graph().emit(kAttention, std::move(inputs), {{q.dtype(), output_shape(q, v)}, statistics}, attributes);
}

Value attention_gradient(Value output, Value gradient) {
  return emit_gradient(kAttentionGradient, output, gradient,
                       {output.operand(0).type(), output.operand(1).type(), output.operand(2).type()});
}

Node attention_op(const Node& q, const Node& k, const Node& v, const Node& mask, bool causal,
                  std::optional<double> scale, double keep_prob, const Site& site) {
  require_argument(keep_prob > 0 && keep_prob <= 1, kAttentionOp, site,
                   "keep_prob is {}, but must be above 0 and at most 1", keep_prob);
  const double factor = scale.value_or(1);
  require_argument(std::isfinite(factor), kAttentionOp, site, "the scale is {}, but must be finite", factor);
  return apply(kAttentionOp, mask.defined() ? std::vector{q, k, v, mask} : std::vector{q, k, v},
               {{"causal", causal}, {"scaled", scale.has_value()}, {"scale", factor}, {"keep_prob", keep_prob}}, site);
}

}  // namespace hetu
