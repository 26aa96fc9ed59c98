#include "hetu/ops/reduction.h"

#include "ops/primitives.h"

namespace hetu {

const Primitive kSum{"sum", PrimitiveKind::Kernel,
                     [](const Backward& op) { return Values{broadcast(op.gradient, op[0].shape())}; }};

namespace {

Value reduce(const Lowering& op, bool mean) {
  const Value x = op[0];
  const Shape& axes = op.list("axes");
  constexpr int64_t kUntouched = -1;
  Shape keep = Shape::filled(x.rank(), kUntouched);
  for (int i = 0; i < axes.rank(); ++i) {
    const int axis = axis_of(x, axes[i]);
    require_shape(keep[axis] == kUntouched, "the axes {} repeat", axes);
    keep[axis] = op.list("keep")[i];
  }
  Shape summed;
  Shape shape;
  double count = 1;
  for (int axis = 0; axis < x.rank(); ++axis) {
    summed.push_back(keep[axis] == kUntouched ? x.shape()[axis] : 1);
    if (keep[axis] != 0) shape.push_back(summed.back());
    if (keep[axis] != kUntouched) count *= static_cast<double>(x.shape()[axis]);
  }
  const Value sum = at_least_1d(reshape(sum_to(x, summed), shape));
  return mean ? sum / count : sum;
}

Node apply_reduction(const Operator& op, const Node& x, const Shape& axes, const KeepDims& keepdims, const Site& site) {
  Shape keep = Shape::filled(axes.rank(), keepdims.all ? 1 : 0);
  if (keepdims.each) {
    require_argument(std::ssize(*keepdims.each) == axes.rank(), op, site,
                     "keepdims has {} flags, but needs one for each of the axes {}", keepdims.each->size(), axes);
    std::copy(keepdims.each->begin(), keepdims.each->end(), keep.begin());
  }
  return apply(op, {x}, {{"axes", axes}, {"keep", keep}}, site);
}

const Operator kReduceSumOp{"reduce_sum", [](Lowering& op) { return reduce(op, false); }};
const Operator kReduceMeanOp{"reduce_mean", [](Lowering& op) { return reduce(op, true); }};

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

Node reduce_sum_op(const Node& x, const Shape& axes, const KeepDims& keepdims, const Site& site) {
  return apply_reduction(kReduceSumOp, x, axes, keepdims, site);
}

Node reduce_mean_op(const Node& x, const Shape& axes, const KeepDims& keepdims, const Site& site) {
  return apply_reduction(kReduceMeanOp, x, axes, keepdims, site);
}

Node conv2d_reducesum_op(const Node& x, const Site& site) { return apply(kChannelSumOp, {x}, {}, site); }

}  // namespace hetu
