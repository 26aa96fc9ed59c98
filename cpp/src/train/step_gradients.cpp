#include "train/step_gradients.h"

#include <algorithm>
#include <utility>

#include "primitives/along_axis.h"
#include "primitives/precision.h"
#include "primitives/replicas.h"
#include "train/remote_variables.h"
#include "train/update_rules.h"

namespace hetu {
namespace {

// Its states, and its outputs, are the count of runs so far, then for each variable its sum and its rows seen.
const Operator kSumsOp{
    "gradient_sums",
    {.exact = kAllInputs, .no_gradient = kAllInputs, .follows_data = true, .record_kind = RecordKind::GradientSums},
    [](Lowering& op) {
  Values states;
  for (const StateSpec& spec : op.node.states) {
    states.push_back(op.state(op.node, states.size(), spec.type.value_or(TensorType{})));
  }
  op.more_outputs.assign(states.begin() + 1, states.end());
  return states.front();
}};

const Operator kNormOp{
    "gradient_norm",
    {.exact = kAllInputs, .no_gradient = kAllInputs, .follows_data = true, .record_kind = RecordKind::GradientNorm},
    [](Lowering& op) {
  const auto count = static_cast<size_t>(op.integer("variables"));
  const bool exact = std::ranges::count(std::span(op.inputs()).first(count), DType::Float64, &Value::dtype) > 0;
  const DType dtype = exact ? DType::Float64 : DType::Float32;
  if (op.context.checking_only()) return stand_in(op.graph, {dtype, {1}});
  const StepGradients gradients(op, count, false, count < op.inputs().size() ? std::optional(count) : std::nullopt);
  return reshape(cast(gradients.norm(), dtype), {1});
}};

Value total(Value x) { return cast(reshape(sum_to(x, Shape::filled(x.rank(), 1)), {}), DType::Float64); }

/// A dense gradient itself. Of a row-sparse one, each row once: repeated rows add up before they are squared.
Value elements_of(Value gradient) {
  if (!gradient.made_by(kScatterRows)) return for_arithmetic(gradient);
  const Value ids = merge_rows(gradient);
  const Value rows = ids.sibling(1);
  return gate(reshape(cast(ids, rows.dtype()) + 1, column_shape(rows.shape())), rows);
}

Value sum_of_squares(Value x) {
  if (x.dtype() == DType::Float64) return total(x * x);
  return reshape(x.graph().emit(kSumSquares, {x}, {{DType::Float64, Shape::filled(x.rank(), 1)}}), {});
}

/// Under mixed precision the gradient of a half-precision variable is unscaled in float32, and then narrowed, which
/// loses what the loss scale has saved.
Value before_narrowing(Value gradient) {
  const bool narrows = gradient.made_by(kCopy) && gradient.producer->origin.node->op.traits.differentiates &&
                       gradient.operand(0).dtype() == arithmetic_dtype(gradient.dtype());
  return narrows ? gradient.operand(0) : gradient;
}

/// What was divided by the loss scale is finite just as the quotient is, which then need not be stored.
Value before_unscaling(Value gradient) {
  const bool unscales = gradient.made_by(primitive_of(Elementwise::Div)) &&
                        gradient.operand(0).made_by(kFullPrecision) &&
                        gradient.producer->origin.node->op.traits.differentiates;
  return unscales ? gradient.operand(0) : gradient;
}

/// A column that counts how often a row-sparse gradient has each row.
Value rows_of(Value gradient, DType dtype) {
  const Value ids = gradient.operand(0);
  const Shape column = column_shape(gradient.shape());
  return scatter_rows(ids, fill(ids.graph(), {dtype, ids.shape().followed_by(column.slice(1))}, 1), column);
}

template <class Term>
Value sum_over(const Values& gradients, const Term& term) {
  Value sum;
  for (const Value gradient : gradients) sum = sum ? sum + term(gradient) : term(gradient);
  return sum;
}

}  // namespace

Node gradient_sums(const std::vector<Node>& variables, const Site& site) {
  auto node = std::make_shared<NodeData>(kSumsOp, variables, Attributes{}, site);
  node->states.push_back({.type = TensorType{DType::Float64, {}}, .suffix = ".runs", .device = site.device});
  for (const Node& variable : variables) {
    const NodeData& data = variable.data();
    const TensorType sum{arithmetic_dtype(data.types.front().dtype), data.types.front().shape};
    const TensorType rows{sum.dtype, column_shape(sum.shape)};
    node->states.push_back({.type = sum, .variable = &data, .suffix = ".gradient.sum", .device = data.site.device});
    node->states.push_back({.type = rows, .variable = &data, .suffix = ".gradient.rows", .device = data.site.device});
  }
  return finish(std::move(node));
}

Node step_norm(std::vector<Node> gradients, const Node& sums, const Site& site) {
  const Attributes attributes{{"variables", gradients.size()}};
  if (sums.defined()) gradients.push_back(sums);
  return apply(kNormOp, std::move(gradients), attributes, site);
}

StepGradients::StepGradients(const Lowering& op, size_t count, bool has_variables, std::optional<size_t> sums)
    : rows_seen_(count) {
  for (size_t i = 0; i < count; ++i) gradients_.push_back(before_narrowing(op.outputs_of(i).front()));
  // The last layer's gradients are the first to exist.
  for (size_t i = count; op.context.replicas != nullptr && i-- > 0;) {
    combine(op, i, has_variables ? &op.node.inputs[count + i].data() : nullptr);
  }
  means_ = gradients_;
  if (!sums) return;
  states_ = op.outputs_of(*sums);
  const Value runs = states_[0] + 1;
  for (size_t i = 0; i < count; ++i) {
    const Value sum = states_[1 + 2 * i];
    const Value rows = states_[2 + 2 * i];
    require_shape(gradients_[i].shape() == sum.shape(), "the gradient {} does not fit its variable, {}", gradients_[i],
                  sum);
    sums_.push_back(sum + cast(gradients_[i], sum.dtype()));
    means_[i] = sums_[i] / cast(runs, sum.dtype());
    if (gradients_[i].made_by(kScatterRows)) rows_seen_[i] = rows_of(gradients_[i], rows.dtype());
    if (rows_seen_[i]) rows_seen_[i] = rows + cast(rows_seen_[i], rows.dtype());
  }
}

void StepGradients::combine(const Lowering& op, size_t index, const NodeData* variable) {
  if (variable != nullptr && op.context.remote != nullptr && op.context.remote->holds(*variable)) return;
  Replicas& replicas = *op.context.replicas;
  Value& gradient = gradients_[index];
  if (replicas.average_micro_batches) {
    const Phase phase = std::exchange(op.graph.phase, Phase::Backward);
    const Value rows = gradient.made_by(kScatterRows) ? micro_batch_mean(rows_of(gradient, gradient.dtype())) : Value{};
    gradient = micro_batch_mean(gradient);
    op.graph.phase = phase;
    if (rows) rows_seen_[index] = replica_sum(rows);
  }
  gradient =
      combine_gradients(replicas, gradient, variable != nullptr ? op.state(*variable, 0, variable->types[0]) : Value{});
}

Value StepGradients::norm() const {
  Values parts;
  std::ranges::transform(means_, std::back_inserter(parts), elements_of);
  if (std::ranges::count(parts, DType::Float64, &Value::dtype) == 0) return sqrt(sum_over(parts, sum_of_squares));
  // No wider type holds the squares of float64, so they are measured in a unit near the norm.
  const Value size = sum_over(parts, [](Value x) { return total(abs(cast(x, DType::Float64))); });
  const Value unit =
      minimum(maximum(elementwise(Elementwise::Binade, {size}), fill_like(size, 0x1p-1000)), fill_like(size, 0x1p1000));
  return sqrt(sum_over(parts, [&](Value x) { return sum_of_squares(cast(x, DType::Float64) / unit); })) * unit;
}

Value StepGradients::checksum() const {
  return sum_over(gradients_, [](Value gradient) {
    return total(for_arithmetic(before_unscaling(gradient.made_by(kScatterRows) ? gradient.operand(1) : gradient)));
  });
}

Value StepGradients::accumulate(int64_t runs, Value counts) const {
  const Value so_far = states_[0] + 1;
  const Value last = less_equal(fill_like(so_far, static_cast<double>(runs)), so_far);
  const auto keep = [&](Value state, Value sum) {
    assign(state, chosen(counts, chosen(last, fill_like(sum, 0), sum), state));
  };
  keep(states_[0], so_far);
  for (size_t i = 0; i < sums_.size(); ++i) {
    keep(states_[1 + 2 * i], sums_[i]);
    if (rows_seen_[i]) keep(states_[2 + 2 * i], rows_seen_[i]);
  }
  return counts ? counts * last : last;
}

}  // namespace hetu
