#include "train/step_gradients.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "graph/ordering.h"
#include "primitives/along_axis.h"
#include "primitives/distributed/replicas.h"
#include "primitives/precision/precision.h"
#include "primitives/tables/embedding.h"
#include "train/batch_weight.h"
#include "train/remote_variables.h"
#include "train/update_rules.h"

namespace hetu {
namespace {

// Its states, and its outputs, are the count of runs so far, then for each variable its sum and its rows seen,
// and last the sum of the runs' weights if they have any.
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

/// The payload of a norm, which has no need of its variables' values.
struct NormVariables : Payload {
  std::vector<Node> list;
};

const Operator kNormOp{
    "gradient_norm",
    {.exact = kAllInputs, .no_gradient = kAllInputs, .follows_data = true, .record_kind = RecordKind::GradientNorm},
    [](Lowering& op) {
  const auto count = static_cast<size_t>(op.integer("variables"));
  const bool exact = std::ranges::count(std::span(op.inputs()).first(count), DType::Float64, &Value::dtype) > 0;
  const DType dtype = exact ? DType::Float64 : DType::Float32;
  if (op.context.checking_only()) return stand_in(op.graph, {dtype, {1}});
  const size_t sums = count + weight_inputs(op.node);
  const StepGradients gradients(op, count, false, sums < op.inputs().size() ? std::optional(sums) : std::nullopt);
  return reshape(cast(gradients.norm(), dtype), {1});
}};

/// While it lasts, new instructions run where a state is, so that a table on the host is not copied to a GPU.
class OnDeviceOf {
 public:
  explicit OnDeviceOf(Value state) : state_(state) {
    if (state) before_ = std::exchange(state.graph().origin.device, state.producer->origin.device);
  }
  OnDeviceOf(const OnDeviceOf&) = delete;
  OnDeviceOf& operator=(const OnDeviceOf&) = delete;
  ~OnDeviceOf() {
    if (state_) state_.graph().origin.device = before_;
  }

 private:
  Value state_;
  Device before_;
};

Value total(Value x) { return cast(reshape(sum_to(x, Shape::filled(x.rank(), 1)), {}), DType::Float64); }

/// A dense gradient itself. Of a row-sparse one, each row once: repeated rows add up before they are squared.
Value elements_of(Value gradient) {
  if (!gradient.made_by(kScatterRows)) return for_arithmetic(gradient);
  const auto [ids, rows] = merge_rows(gradient);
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

Value divided(Value gradient, Value divisor) {
  if (!gradient.made_by(kScatterRows))
    return for_arithmetic(gradient) / cast(divisor, arithmetic_dtype(gradient.dtype()));
  const Value rows = for_arithmetic(gradient.operand(1));
  return scatter_rows(gradient.operand(0), rows / cast(divisor, rows.dtype()), gradient.shape());
}

/// With no weight at all the sums are zero, and so is their mean.
Value divisor_for(Value weight) { return select(weight, weight, fill_like(weight, 1)); }

}  // namespace

Node gradient_sums(const std::vector<Node>& variables, bool weighted, const Site& site) {
  auto node = std::make_shared<NodeData>(kSumsOp, variables, Attributes{}, site);
  node->states.push_back({.type = TensorType{DType::Float64, {}}, .suffix = ".runs", .device = site.device});
  for (const Node& variable : variables) {
    const NodeData& data = variable.data();
    const TensorType sum{arithmetic_dtype(data.types.front().dtype), data.types.front().shape};
    const TensorType rows{sum.dtype, column_shape(sum.shape)};
    const std::optional<Device> device = data.states.front().device;
    node->states.push_back({.type = sum, .variable = &data, .suffix = ".gradient.sum", .device = device});
    node->states.push_back({.type = rows, .variable = &data, .suffix = ".gradient.rows", .device = device});
  }
  if (weighted)
    node->states.push_back({.type = TensorType{DType::Float64, {}}, .suffix = ".weight", .device = site.device});
  return finish(std::move(node));
}

Node step_norm(std::vector<Node> gradients, std::vector<Node> variables, const Node& weight, const Node& sums,
               const Site& site) {
  Attributes attributes{{"variables", gradients.size()}};
  if (weight.defined()) {
    attributes.add({"weighted", true});
    gradients.push_back(weight);
  }
  if (sums.defined()) gradients.push_back(sums);
  auto node = std::make_shared<NodeData>(kNormOp, std::move(gradients), attributes, site);
  auto payload = std::make_shared<NormVariables>();
  payload->list = std::move(variables);
  node->payload = std::move(payload);
  return finish(std::move(node));
}

bool measures_norm(const NodeData& node) {
  const bool trains = node.op.traits.record_kind == RecordKind::Optimizer;
  return &node.op == &kNormOp || (trains && std::isfinite(node.attributes.number("clip_norm")));
}

StepGradients::StepGradients(const Lowering& op, size_t count, bool has_variables, std::optional<size_t> sums)
    : rows_seen_(count), per_rank_(count), served_(count) {
  for (size_t i = 0; i < count; ++i) gradients_.push_back(before_narrowing(op.outputs_of(i).front()));
  const std::span<const Node> variables = has_variables ? std::span(op.node.inputs).subspan(count, count)
                                                        : static_cast<const NormVariables&>(*op.node.payload).list;
  for (size_t i = 0; op.context.replicas != nullptr && i < variables.size(); ++i)
    per_rank_[i] = op.context.replicas->per_rank(variables[i].data());
  for (size_t i = 0; op.context.remote != nullptr && i < variables.size(); ++i)
    served_[i] = op.context.remote->holds(variables[i].data()) ? &variables[i].data() : nullptr;
  weigh(op, has_variables ? 2 * count : count);
  // The last layer's gradients are the first to exist.
  for (size_t i = count; op.context.replicas != nullptr && i-- > 0;) {
    combine(op, i, has_variables ? &op.node.inputs[count + i].data() : nullptr);
  }
  means_ = gradients_;
  if (!sums) {
    if (!total_weight_) return;
    const Value divisor = divisor_for(total_weight_);
    for (Value& mean : means_) mean = divided(mean, divisor);
    return;
  }
  states_ = op.outputs_of(*sums);
  if (total_weight_ && op.context.replicas != nullptr && op.context.replicas->count > 1) {
    // The sums are over all replicas, and no means, so that a job of another size can add to them.
    const double replicas = op.context.replicas->count;
    total_weight_ = total_weight_ * replicas;
    for (Value& gradient : gradients_) gradient = divided(gradient, fill_like(total_weight_, 1 / replicas));
  }
  if (total_weight_) total_weight_ = states_.back() + total_weight_;
  divisor_ = total_weight_ ? divisor_for(total_weight_) : states_[0] + 1;
  sums_.resize(count);
  for (size_t i = 0; i < count; ++i) add_to_sum(op, op.node.inputs[*sums].data(), i);
}

void StepGradients::add_to_sum(const Lowering& op, const NodeData& sums, size_t index) {
  const Value sum = states_[1 + 2 * index];
  const Value rows = states_[2 + 2 * index];
  const Value gradient = gradients_[index];
  require_shape(gradient.shape() == sum.shape(), "the gradient {} does not fit its variable, {}", gradient, sum);
  const bool is_sparse = gradient.made_by(kScatterRows);
  if (served_[index] != nullptr && op.context.remote->holds_table(*served_[index])) {
    require_value(is_sparse, "servers hold {}, whose gradients can be accumulated only if nothing but lookups reads it",
                  *served_[index]);
    means_[index] = gradient;
    return;
  }
  const Value marked =
      is_sparse && op.context.accumulated_rows ? op.context.accumulated_rows(marks_of_sum(sums, index)) : Value{};
  if (!marked) {
    sums_[index].values = sum + cast(gradient, sum.dtype());
    means_[index] = sums_[index].values / cast(divisor_, sum.dtype());
    if (is_sparse) rows_seen_[index] = rows_of(gradient, rows.dtype());
    if (rows_seen_[index]) rows_seen_[index] = rows + cast(rows_seen_[index], rows.dtype());
    return;
  }
  const OnDeviceOf place(sum);
  Value all = gradient;
  if (marked.count() != 0) {
    const Value earlier = pick(flattened(gather_rows(rows, marked)), marked, fill_like(marked, -1));
    const Value zeros = fill(op.graph, with_rows(gradient.type(), marked.shape()[0]), 0);
    all = join_scatters({scatter_rows(earlier, zeros, sum.shape()), gradient});
  }
  const auto [ids, terms] = merge_rows(all);
  sums_[index] = {gather_rows(sum, ids) + cast(terms, sum.dtype()), ids};
  means_[index] = scatter_rows(ids, sums_[index].values / cast(divisor_, sum.dtype()), sum.shape());
}

void StepGradients::weigh(const Lowering& op, size_t input) {
  Replicas* replicas = op.context.replicas;
  const NodeData* given = weight_inputs(op.node) > 0 ? &op.node.inputs[input].data() : nullptr;
  const std::optional<double> share = replicas != nullptr ? replicas->batch_share : std::nullopt;
  if (given == nullptr && !share) return;
  const Phase phase = std::exchange(op.graph.phase, Phase::Backward);
  if (given != nullptr) weight_ = checked_weight(op.outputs_of(input).front(), *given);
  if (share) {
    // A sum takes each batch as it is, whatever its size.
    const Value factor = fill(op.graph, {DType::Float64, {}}, replicas->average || *share == 0 ? *share : 1.0);
    weight_ = weight_ ? select(factor, weight_, factor) : factor;
  }
  gradients_ = weighted_gradients(replicas, std::move(gradients_), weight_, given);
  if (given != nullptr) {
    total_weight_ = replicas != nullptr && replicas->average_micro_batches ? micro_batch_mean(weight_) : weight_;
  }
  op.graph.phase = phase;
  if (total_weight_ && replicas != nullptr) total_weight_ = replica_sum(total_weight_) / replicas->count;
}

Value StepGradients::has_weight() const {
  return total_weight_ ? less(fill_like(total_weight_, 0), total_weight_) : Value{};
}

/// The terms of per-rank variables are summed over the replicas too, so that all get the same. A term may be none.
Value StepGradients::sum_over(const Values& values, const std::function<Value(Value)>& term) const {
  Value common;
  Value own;
  for (size_t i = 0; i < values.size(); ++i) {
    Value& sum = per_rank_[i] ? own : common;
    if (const Value next = values[i] ? term(values[i]) : Value{}) sum = sum ? sum + next : next;
  }
  if (!own) return common;
  return common ? common + replica_sum(own) : replica_sum(own);
}

void StepGradients::combine(const Lowering& op, size_t index, const NodeData* variable) {
  if (served_[index] != nullptr) return;
  Replicas& replicas = *op.context.replicas;
  Value& gradient = gradients_[index];
  if (replicas.average_micro_batches) {
    const Phase phase = std::exchange(op.graph.phase, Phase::Backward);
    const Value rows = gradient.made_by(kScatterRows) ? micro_batch_mean(rows_of(gradient, gradient.dtype())) : Value{};
    gradient = micro_batch_mean(gradient);
    op.graph.phase = phase;
    if (rows) rows_seen_[index] = per_rank_[index] ? rows : replica_sum(rows);
  }
  if (per_rank_[index]) {
    // Collectives have brought it the terms of the other replicas' losses.
    if (replicas.average) gradient = divided(gradient, fill(op.graph, {DType::Float64, {}}, replicas.count));
    return;
  }
  gradient =
      combine_gradients(replicas, gradient, variable != nullptr ? op.state(*variable, 0, variable->types[0]) : Value{});
}

ServedUpdate StepGradients::served_update(size_t index, Value factor) const {
  if (sums_on_host(index)) factor = (factor ? factor : fill_like(divisor_, 1)) / divisor_;
  return {last_ ? has_weight() : weight_, last_, factor, sums_on_host(index)};
}

Value StepGradients::squares_on_servers() const {
  Value all;
  for (size_t i = 0; i < means_.size(); ++i) {
    if (served_[i] == nullptr) continue;
    Value squares = served_squares(*served_[i], means_[i], sums_on_host(i));
    if (sums_on_host(i)) squares = squares / (divisor_ * divisor_);
    all = all ? all + squares : squares;
  }
  return all;
}

Value StepGradients::norm() const {
  const Value served = squares_on_servers();
  if (!served) return local_norm();
  if (std::ranges::count(served_, nullptr) == 0) return sqrt(served);
  const Value local = local_norm();
  return sqrt(local * local + served);
}

Value StepGradients::local_norm() const {
  Values parts;
  for (size_t i = 0; i < means_.size(); ++i) parts.push_back(served_[i] == nullptr ? elements_of(means_[i]) : Value{});
  if (std::ranges::none_of(parts, [](Value x) { return x && x.dtype() == DType::Float64; })) {
    // The loss scale is taken out of the sum, so that no unscaled gradient has to be stored for it.
    const auto is_scaled = [](Value x) { return x && before_unscaling(x) != x; };
    const Value plain = sum_over(parts, [&](Value x) { return is_scaled(x) ? Value{} : sum_of_squares(x); });
    const auto scaled = std::ranges::find_if(parts, is_scaled);
    if (scaled == parts.end()) return sqrt(plain);
    const Value scale = cast(reshape(under_views(scaled->operand(1)), {}), DType::Float64);
    const Value rest = sum_over(parts, [&](Value x) {
      return is_scaled(x) ? sum_of_squares(before_unscaling(x)) : Value{};
    }) / (scale * scale);
    return sqrt(plain ? plain + rest : rest);
  }
  // No wider type holds the squares of float64, so they are measured in a unit near the norm.
  const Value size = sum_over(parts, [](Value x) { return total(abs(cast(x, DType::Float64))); });
  const Value unit =
      minimum(maximum(elementwise(Elementwise::Binade, {size}), fill_like(size, 0x1p-1000)), fill_like(size, 0x1p1000));
  return sqrt(sum_over(parts, [&](Value x) { return sum_of_squares(cast(x, DType::Float64) / unit); })) * unit;
}

Value StepGradients::checksum(Value norm) const {
  if (norm && means_ == gradients_) return norm;
  return sum_over(gradients_, [](Value gradient) {
    return total(for_arithmetic(before_unscaling(gradient.made_by(kScatterRows) ? gradient.operand(1) : gradient)));
  });
}

Value StepGradients::accumulate(int64_t runs, Value counts) {
  const Value so_far = states_[0] + 1;
  last_ = less_equal(fill_like(so_far, static_cast<double>(runs)), so_far);
  const auto keep = [&](Value state, Value sum, Value ids = {}) {
    const Value kept = chosen(last_, fill_like(sum, 0), sum);
    if (ids) assign_rows(state, ids, chosen(counts, kept, gather_rows(state, ids)));
    else assign(state, chosen(counts, kept, state));
  };
  keep(states_[0], so_far);
  if (total_weight_) keep(states_.back(), total_weight_);
  for (size_t i = 0; i < sums_.size(); ++i) {
    const auto [values, ids] = sums_[i];
    const Value rows = states_[2 + 2 * i];
    if (!values) continue;
    const OnDeviceOf place(ids ? rows : Value{});
    keep(states_[1 + 2 * i], values, ids);
    if (ids) keep(rows, fill(ids.graph(), {rows.dtype(), column_shape(values.shape())}, 1), ids);
    else if (rows_seen_[i]) keep(rows, rows_seen_[i]);
  }
  return counts ? counts * last_ : last_;
}

}  // namespace hetu
