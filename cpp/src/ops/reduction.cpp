#include "hetu/ops/reduction.h"

#include "ops/primitives.h"

namespace hetu {

const Primitive kSum{"sum", PrimitiveKind::Kernel,
                     [](const Backward& op) { return Values{broadcast(op.gradient, op[0].shape())}; }};

const Primitive kMax{"max", PrimitiveKind::Kernel, [](const Backward& op) {
  return Values{select(equal(op[0], op.output), op.gradient, fill_like(op.gradient, 0))};
}};

namespace {

/// Applies `reduce_to(x, shape)` over the axes that the node names.
Value reduce(const Lowering& op, Value (*reduce_to)(Value, const Shape&)) {
  const Value x = op[0];
  const Shape& axes = op.list("axes");
  constexpr int64_t kUntouched = -1;
  Shape keep = Shape::filled(x.rank(), kUntouched);
  for (int i = 0; i < axes.rank(); ++i) {
    const int axis = axis_of(x, axes[i]);
    require_shape(keep[axis] == kUntouched, "the axes {} repeat", axes);
    keep[axis] = op.list("keep")[i];
  }
  Shape reduced;
  Shape shape;
  for (int axis = 0; axis < x.rank(); ++axis) {
    reduced.push_back(keep[axis] == kUntouched ? x.shape()[axis] : 1);
    if (keep[axis] != 0) shape.push_back(reduced.back());
  }
  return at_least_1d(reshape(reduce_to(x, reduced), shape));
}

Value mean_to(Value x, const Shape& shape) {
  double count = 1;
  for (int axis = 0; axis < x.rank(); ++axis) count *= shape[axis] == 1 ? static_cast<double>(x.shape()[axis]) : 1;
  return sum_to(x, shape) / count;
}

Value min_to(Value x, const Shape& shape) { return -max_to(-x, shape); }

Node apply_reduction(const Operator& op, const Node& x, const Shape& axes, const KeepDims& keepdims, const Site& site) {
  Shape keep = Shape::filled(axes.rank(), keepdims.all ? 1 : 0);
  if (keepdims.each) {
    require_argument(std::ssize(*keepdims.each) == axes.rank(), op, site,
                     "keepdims has {} flags, but needs one for each of the axes {}", keepdims.each->size(), axes);
    std::copy(keepdims.each->begin(), keepdims.each->end(), keep.begin());
  }
  return apply(op, {x}, {{"axes", axes}, {"keep", keep}}, site);
}

const Operator kReduceSumOp{"reduce_sum", [](Lowering& op) { return reduce(op, sum_to); }};
const Operator kReduceMeanOp{"reduce_mean", [](Lowering& op) { return reduce(op, mean_to); }};
const Operator kReduceMaxOp{"reduce_max", [](Lowering& op) { return reduce(op, max_to); }};
const Operator kReduceMinOp{"reduce_min", [](Lowering& op) { return reduce(op, min_to); }};

const Operator kChannelSumOp{"conv2d_reducesum", [](Lowering& op) {
  Shape shape = Shape::filled(op[0].rank(), 1);
  const int channels = axis_of(op[0], 1);
  shape[channels] = op[0].shape()[channels];
  return reshape(sum_to(op[0], shape), {shape[channels]});
}};

}  // namespace

Value sum_to(Value x, const Shape& shape) {
  if (x.shape() == shape) return x;
  const Value sum = emit(kSum, {cast(x, arithmetic_dtype(x.dtype()))}, shape);
  return cast(sum, x.dtype());
}

Value max_to(Value x, const Shape& shape) {
  if (x.shape() == shape) return x;
  return cast(emit(kMax, {cast(x, arithmetic_dtype(x.dtype()))}, shape), x.dtype());
}

Node reduce_sum_op(const Node& x, const Shape& axes, const KeepDims& keepdims, const Site& site) {
  return apply_reduction(kReduceSumOp, x, axes, keepdims, site);
}

Node reduce_mean_op(const Node& x, const Shape& axes, const KeepDims& keepdims, const Site& site) {
  return apply_reduction(kReduceMeanOp, x, axes, keepdims, site);
}

Node reduce_max_op(const Node& x, const Shape& axes, const KeepDims& keepdims, const Site& site) {
  return apply_reduction(kReduceMaxOp, x, axes, keepdims, site);
}

Node reduce_min_op(const Node& x, const Shape& axes, const KeepDims& keepdims, const Site& site) {
  return apply_reduction(kReduceMinOp, x, axes, keepdims, site);
}

Node conv2d_reducesum_op(const Node& x, const Site& site) { return apply(kChannelSumOp, {x}, {}, site); }

}  // namespace hetu
