// Sorting, and running sums and products.
#include "primitives/ordering.h"

#include "graph/autodiff.h"
#include "hetu/ops/experts.h"
#include "ops/folds.h"
#include "primitives/along_axis.h"
#include "primitives/section.h"

namespace hetu {
namespace {

Value argsort(Value x, int axis, bool descending, int64_t count) {
  const int last = x.rank() - 1;
  const Value keys = promote(swap_axes(x, axis, last), is_floating(x.dtype()) ? DType::Float64 : DType::Int64);
  const Shape lines = keys.shape().slice(0, last);
  const Value order = x.graph().emit(kArgsort, {reshape(keys, {lines.count(), keys.shape().back()})},
                                     {{DType::Int64, {lines.count(), count}}}, {{"descending", descending}});
  return swap_axes(reshape(order, lines.followed_by({count})), axis, last);
}

Value lower_argsort(Lowering& op) {
  const int axis = axis_of(op[0], op.integer("axis"));
  return argsort(op[0], axis, op.flag("descending"), op[0].shape()[axis]);
}

/// Each step doubles the run of elements that a place has gathered.
Value scan(Fold fold, Value lines, bool exclusive) {
  const Shape& shape = lines.shape();
  const auto delayed = [&](Fold padding, Value x, int64_t steps) {
    return concat({neutral(padding, x, {shape[0], steps, shape[2]}), slice_axis(x, 1, 0, shape[1] - steps)}, 1);
  };
  Value x = exclusive ? delayed(fold, lines, 1) : lines;
  if (fold == Fold::Sum) return cumsum(x, false);
  Value ties = exclusive ? delayed(Fold::Sum, fill_like(x, 1), 1) : fill_like(x, 1);
  for (int64_t steps = 1; steps < shape[1]; steps *= 2) {
    const Value earlier = delayed(fold, x, steps);
    Value joined = combine(fold, earlier, x);
    if (has_ties(fold, x)) {
      // Two runs share the gradient as they have elements that equal the result.
      const Value before = equal(earlier, joined) * delayed(Fold::Sum, ties, steps);
      const Value here = equal(x, joined) * ties;
      ties = stop_gradient(before + here);
      joined = with_gradient_of(joined, (earlier * before + x * here) / maximum(ties, fill_like(ties, 1)));
    }
    x = joined;
  }
  return x;
}

Value lower_cumulate(Lowering& op) {
  const Shape lines = lines_along(op[0].shape(), axis_of(op[0], op.integer("axis")));
  if (!lines.is_known()) return stand_in(op.graph, op[0].type());
  if (lines.elements() == 0) return op[0];
  const auto turned = [&](Value x) { return op.flag("reverse") ? slice_axis(x, 1, lines[1] - 1, lines[1], -1) : x; };
  return reshape(turned(scan(op.choice<Fold>("fold"), turned(reshape(op[0], lines)), op.flag("exclusive"))),
                 op[0].shape());
}

const Operator kArgsortOp{"argsort(x; axis: int, descending: bool = 0)", kExactNoGradient, lower_argsort};

const Operator kSortOp{"sort(x; axis: int = -1, descending: bool = 0)", kExact, [](Lowering& op) {
  return gather_along(op[0], axis_of(op[0], op.integer("axis")), lower_argsort(op));
}};

const Operator kTopkIdxOp{"topk_idx(x; k: size >= 0)", kExactNoGradient, [](Lowering& op) {
  const int axis = axis_of(op[0], -1);
  require_shape(may_fit(op.integer("k"), op[0].size(axis)), "k is {}, but the last axis of {} has only {} elements",
                op.integer("k"), op[0], op[0].shape()[axis]);
  return argsort(op[0], axis, true, op.integer("k"));
}};

const Operator kTopkValOp{"topk_val(x, indices)", kExactNoSecondGradient, [](Lowering& op) {
  const int axis = axis_of(op[0], -1);
  require_shape(op[1].rank() == op[0].rank() && may_match(op[1].shape().slice(0, axis), op[0].shape().slice(0, axis)),
                "the indices {} may differ in shape from {} only along the last axis", op[1], op[0]);
  return gather_along(op[0], axis, checked_indices(op[1], op[0].shape()[axis]));
}};

const Operator kCumulateOp{
    "cumulate(x; axis: int, fold: sum|product|maximum|minimum = sum, exclusive: bool = 0, "
    "reverse: bool = 0, wraps: bool = 0)",
    kIntegers, lower_cumulate};

const Operator kCumsumOp{"cumsum_with_bias(x; bias: number, axis: int)", kIntegers, [](Lowering& op) {
  const Value lines = reshape(op[0], lines_along(op[0].shape(), axis_of(op[0], op.integer("axis"))));
  const Value sums = reshape(cumsum(lines, false), op[0].shape());
  return op.number("bias") == 0 ? sums : sums + op.scalar("bias");
}};

}  // namespace

Node argsort_op(const Node& x, int64_t axis, bool descending, const Site& site) {
  return apply(kArgsortOp, {x}, {{"axis", axis}, {"descending", descending}}, site);
}

Node topk_idx_op(const Node& x, int64_t k, const Site& site) { return apply(kTopkIdxOp, {x}, {{"k", k}}, site); }

Node topk_val_op(const Node& x, const Node& indices, const Site& site) {
  return apply(kTopkValOp, {x, indices}, {}, site);
}

Node cumsum_with_bias_op(const Node& x, const Scalar& bias, int64_t axis, const Site& site) {
  return apply(kCumsumOp, {x}, {{"bias", bias}, {"axis", axis}}, site);
}

}  // namespace hetu
