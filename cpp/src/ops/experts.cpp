#include "hetu/ops/experts.h"

#include <utility>

#include "ops/operands.h"
#include "primitives/along_axis.h"

namespace hetu {
namespace {

Value one_for_each_token(Value x, int64_t tokens, std::string_view what) {
  require_shape(may_equal(x.count(), tokens), "the {} {} must hold one number for each of the {} tokens", what, x,
                Size(tokens));
  return reshape(x, {tokens});
}

/// For one choice: each token's row among those of all experts, or no row if it is dropped. The node's inputs are a
/// tensor, then the indices of each choice, then their locations.
Value expert_rows(const Lowering& op, size_t choice, int64_t tokens) {
  const auto choices = static_cast<size_t>(op.integer("choices"));
  const auto capacity = static_cast<double>(op.integer("capacity"));
  const Value indices = one_for_each_token(op[1 + choice], tokens, "indices");
  const Value locations = one_for_each_token(op[1 + choices + choice], tokens, "locations");
  const Value expert = cast(checked_indices(indices, op.integer("experts")), DType::Float64);
  const Value place = cast(checked_naturals(locations), DType::Float64);
  const Value fits = less(place, fill_like(place, capacity));
  return cast(select(fits, expert * capacity + place, fill_like(place, -1)), DType::Int64);
}

Value lower_layout_transform(Lowering& op) {
  require_shape(op[0].rank() == 2, "the tokens {} must be the rows of a matrix", op[0]);
  const Shape& shape = op[0].shape();
  Values rows;
  for (size_t choice = 0; std::cmp_less(choice, op.integer("choices")); ++choice) {
    rows.push_back(reshape(expert_rows(op, choice, shape[0]), {1, shape[0]}));
  }
  const Value copies = broadcast(op[0], Shape{op.integer("choices")}.followed_by(shape));
  return identity(scatter_rows(concat(rows, 0), copies, {op.integer("experts") * op.integer("capacity"), shape[1]}));
}

Value lower_reverse_layout_transform(Lowering& op) {
  const auto choices = static_cast<size_t>(op.integer("choices"));
  const Shape queues{op.integer("experts"), op.integer("capacity")};
  require_shape(op[0].rank() >= 2 && may_equal(op[0].shape().slice(0, op[0].rank() - 1).count(), queues.elements()),
                "{} must have a row for each of the {} places of {} experts", op[0], queues[1], queues[0]);
  const int64_t width = op[0].shape().back();
  const int64_t tokens = op[1].count();
  // By way of three axes, so that a gradient for the outputs never counts as row-sparse.
  const Value outputs = reshape(reshape(op[0], queues.followed_by({width})), {queues.elements(), width});
  Value sum;
  for (size_t choice = 0; choice < choices; ++choice) {
    const Value gate = cast(one_for_each_token(op[1 + 2 * choices + choice], tokens, "gates"), outputs.dtype());
    const Value term = gather_rows(outputs, expert_rows(op, choice, tokens)) * reshape(gate, {tokens, 1});
    sum = sum ? sum + term : term;
  }
  return sum;
}

constexpr InputSet kAfterFirst{~1U};

/// After the tensor come `Lists` inputs for each choice.
template <int64_t Lists>
void check_layout(const Attributes& attributes, size_t operands) {
  const int64_t capacity = attributes.integer("capacity");
  const int64_t experts = attributes.integer("experts");
  require_value(capacity >= 0 && experts > 0 && capacity < (int64_t{1} << 53) / experts,
                "there cannot be {} experts with a capacity of {}", experts, capacity);
  require_operands(operands, 1 + Lists * attributes.integer("choices"));
}

const Operator kLayoutOp{"layout_transform(tokens, routes...; choices: int >= 1 <= 1e6, capacity: int, experts: int)",
                         {.exact = kAfterFirst, .no_gradient = kAfterFirst, .check = check_layout<2>},
                         lower_layout_transform};
const Operator kReverseLayoutOp{
    "reverse_layout_transform(outputs, routes...; choices: int >= 1 <= 1e6, capacity: int, experts: int)",
    {.exact = kAfterFirst, .check = check_layout<3>},
    lower_reverse_layout_transform};

Node apply_layout(const Operator& op, const Node& x, std::initializer_list<std::vector<Node>> lists, int64_t capacity,
                  int64_t experts, const Site& site) {
  const size_t choices = lists.begin()->size();
  std::vector inputs{x};
  for (const std::vector<Node>& list : lists) {
    require_argument(choices > 0 && list.size() == choices, op, site,
                     "got lists of {} and {} nodes; each needs one for every choice of expert, and at least one",
                     choices, list.size());
    inputs.insert(inputs.end(), list.begin(), list.end());
  }
  return apply(op, std::move(inputs), {{"choices", choices}, {"capacity", capacity}, {"experts", experts}}, site);
}

}  // namespace

Node layout_transform_op(const Node& tokens, const std::vector<Node>& indices, const std::vector<Node>& locations,
                         int64_t capacity, int64_t experts, const Site& site) {
  return apply_layout(kLayoutOp, tokens, {indices, locations}, capacity, experts, site);
}

Node reverse_layout_transform_op(const Node& outputs, const std::vector<Node>& indices,
                                 const std::vector<Node>& locations, const std::vector<Node>& gates, int64_t capacity,
                                 int64_t experts, const Site& site) {
  return apply_layout(kReverseLayoutOp, outputs, {indices, locations, gates}, capacity, experts, site);
}

}  // namespace hetu
