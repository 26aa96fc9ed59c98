// Writing elements where indices point.
#include "graph/autodiff.h"
#include "hetu/ops/indexing.h"
#include "ops/folds.h"
#include "primitives/along_axis.h"
#include "primitives/ordering.h"
#include "primitives/section.h"

namespace hetu {
namespace {

Value lower_scatter_add(Lowering& op) {
  const int axis = axis_of(op[0], op.integer("axis"));
  const Shape& used = op[1].shape();
  require_shape(std::ranges::equal(used, op[2].shape(), may_fit),
                "the values {} must have an element for each of the indices {}", op[2], op[1]);
  const Value indices = checked_indices(op[1], op[0].shape()[axis]);
  return op[0] + scatter_along(op[0].shape(), axis, indices, slice(op[2], Section(used)));
}

/// A stable sort brings the updates of each place together. The last of them gathers the others, and is written.
Value put(Fold fold, Value x, Value updates, Value places) {
  if (fold == Fold::Sum) return x + scatter_along(x.shape(), 0, places, updates);
  const int64_t count = places.shape()[0];
  const Value order =
      reshape(emit(kArgsort, {reshape(places, {1, count})}, {1, count}, {{"descending", false}}), {count});
  places = gather_rows(places, order);
  updates = gather_rows(updates, order);
  const auto same = [&](int64_t apart) {
    return equal(slice_axis(places, 0, apart, count - apart), slice_axis(places, 0, 0, count - apart));
  };
  for (int64_t apart = 1; apart < count && fold != Fold::Replace; apart *= 2) {
    const Value later = slice_axis(updates, 0, apart, count - apart);
    const Value earlier = pick(same(apart), slice_axis(updates, 0, 0, count - apart), neutral(fold, x, later.shape()));
    updates = concat({slice_axis(updates, 0, 0, apart), pick(same(apart), combine(fold, earlier, later), later)}, 0);
  }
  const Value is_last = concat({1 - cast(same(1), DType::Float64), fill(x.graph(), {DType::Float64, {1}}, 1)}, 0);
  const Value winner =
      identity(scatter_rows(places, (iota(x.graph(), count, DType::Float64) + 1) * is_last, x.shape()));
  return pick(winner, combine(fold, x, gather_rows(updates, cast(winner - 1, DType::Int64))), x);
}

/// `best`, whose gradient all that equal it share.
Value shared_among_ties(Value best, Value x, Value updates, Value places) {
  const Value keeps = equal(x, best);
  const Value wins = equal(updates, gather_rows(best, places));
  const Value count = keeps + scatter_along(x.shape(), 0, places, wins);
  const Value total = x * keeps + scatter_along(x.shape(), 0, places, updates * wins);
  return with_gradient_of(best, total / maximum(count, fill_like(count, 1)));
}

/// `places`, which are checked, count the elements of the input in row-major order.
Value put_into_input(const Lowering& op, Value values, Value places) {
  const Fold fold = op.choice<Fold>("fold");
  const Value x = flattened(op[0]);
  const Value updates = flattened(values);
  const Value y = put(fold, x, updates, places);
  return reshape(has_ties(fold, x) ? shared_among_ties(y, x, updates, places) : y, op[0].shape());
}

bool has_known_sizes(const Lowering& op) {
  return std::ranges::all_of(op.inputs(), [](Value input) { return input.count().known(); });
}

Value lower_put(Lowering& op) {
  require_shape(may_match(op[1].shape(), op[2].shape()), "got the updates {} for places of shape {}", op[1],
                op[2].shape());
  if (!has_known_sizes(op)) return stand_in(op.graph, op[0].type());
  return op[1].count() == 0 ? op[0] : put_into_input(op, op[1], checked_indices(flattened(op[2]), op[0].count()));
}

Value lower_scatter_along(Lowering& op) {
  const int axis = axis_of(op[0], op.integer("axis"));
  const Shape& used = op[1].shape();
  require_shape(std::ranges::equal(used, op[2].shape(), may_fit),
                "the values {} must have an element for each of the indices {}", op[2], op[1]);
  const Value all_places = op[0].count().known() ? reshape(iota(op.graph, op[0].count()), op[0].shape())
                                                 : stand_in(op.graph, {DType::Int64, op[0].shape()});
  const Value places = gather_along(all_places, axis, checked_indices(op[1], op[0].shape()[axis]));
  if (!has_known_sizes(op)) return stand_in(op.graph, op[0].type());
  return op[1].count() == 0 ? op[0] : put_into_input(op, slice(op[2], Section(used)), flattened(places));
}

const Operator kScatterAlongOp{
    "scatter(x, indices, values; axis: int, fold: sum|product|maximum|minimum|replace = replace, wraps: bool = 0)",
    {.exact = only(1), .no_gradient = only(1), .integers = true},
    lower_scatter_along};

const Operator kScatterAddOp{"scatter_add(x, indices, values; axis: int)",
                             {.exact = only(1), .no_gradient = only(1), .integers = true},
                             lower_scatter_add};

/// The places count the elements of x in row-major order.
const Operator kPutOp{"put(x, updates, places; fold: sum|product|maximum|minimum|replace = replace, wraps: bool = 0)",
                      {.exact = only(2), .no_gradient = only(2), .integers = true},
                      lower_put};

}  // namespace

Node scatter_add_op(const Node& x, int64_t axis, const Node& indices, const Node& values, const Site& site) {
  return apply(kScatterAddOp, {x, indices, values}, {{"axis", axis}}, site);
}

}  // namespace hetu
