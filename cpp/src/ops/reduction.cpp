#include "hetu/ops/reduction.h"

#include <cmath>

#include "primitives/along_axis.h"
#include "primitives/reduction.h"
#include "primitives/section.h"

namespace hetu {
namespace {

/// Applies `reduce_to(x, shape)` over the axes that the node names.
template <class ReduceTo>
Value reduce(const Lowering& op, const ReduceTo& reduce_to) {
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

Value min_to(Value x, const Shape& shape) { return -max_to(-x, shape); }

// A tree of products. Its derivatives divide by nothing, so they are exact with zeros.
Value product_to(Value x, const Shape& shape) {
  if (x.shape().elements() == 0) return fill(x.graph(), {x.dtype(), shape}, 1);
  for (int axis = 0; axis < x.rank(); ++axis) {
    Value leftovers;
    while (x.shape()[axis] > shape[axis]) {
      const int64_t half = x.shape()[axis] / 2;
      if (x.shape()[axis] % 2 != 0) {
        const Value last = slice_axis(x, axis, 2 * half, 1);
        leftovers = leftovers ? leftovers * last : last;
      }
      x = slice_axis(x, axis, 0, half) * slice_axis(x, axis, half, half);
    }
    if (leftovers) x = x * leftovers;
  }
  return x;
}

/// What to divide `x` by, so that its powers neither overflow nor all vanish. A norm scales as its argument does, so
/// its derivatives are right with this held constant.
Value norm_scale(Value x, const Shape& shape, double p) {
  const Value largest = stop_gradient(max_to(abs(x), shape));
  const auto within = [&](double low, double high) {
    return less(fill_like(largest, low), largest) * less(largest, fill_like(largest, high));
  };
  // A division rounds, so powers within 2^-60 and 2^60 are spared it.
  const Value needed = within(0, HUGE_VAL) * (1 - within(std::exp2(-60 / p), std::exp2(60 / p)));
  return select(needed, largest, fill_like(largest, 1));
}

Value norm_to(Value x, const Shape& shape, double p) {
  if (p == 1 || x.shape().elements() == 0) return sum_to(abs(x), shape);
  if (std::isinf(p)) return max_to(abs(x), shape);
  const Value scale = p > 1 ? norm_scale(x, shape, p) : fill(x.graph(), {x.dtype(), shape}, 1);
  x = x / scale;
  const Value total = sum_to(p == 2 ? x * x : pow(abs(x), fill_like(x, p)), shape);
  // The root is kept away from zero, where its slope is infinite and the gradient would be NaN.
  const Value safe = select(total, total, fill_like(total, 1));
  return scale * select(total, p == 2 ? sqrt(safe) : pow(safe, fill_like(safe, 1 / p)), fill_like(total, 0));
}

Value first_largest(Value x, const Shape& shape, int axis) {
  const int64_t extent = x.shape()[axis];
  require_shape(extent > 0 && extent <= INT32_MAX, "axis {} of {} must have from 1 to {} elements", axis, x, INT32_MAX);
  if (extent > 1 << 24) x = cast(x, DType::Float64);
  const Value wins = select(equal(x, x), equal(x, max_to(x, shape)), fill_like(x, 1));
  const Value places =
      reshape(iota(x.graph(), extent, x.dtype()), Shape{extent}.followed_by(Shape::filled(x.rank() - axis - 1, 1)));
  return cast(min_to(select(wins, places, fill_like(x, HUGE_VAL)), shape), DType::Int32);
}

template <bool Smallest>
Value lower_arg_reduction(Lowering& op) {
  return reduce(op, [&](Value x, const Shape& shape) {
    x = cast(x, is_floating(x.dtype()) ? arithmetic_dtype(x.dtype()) : DType::Float64);
    return first_largest(Smallest ? -x : x, shape, axis_of(x, op.list("axes")[0]));
  });
}

Node apply_reduction(const Operator& op, const Node& x, const Shape& axes, const KeepDims& keepdims, const Site& site,
                     const Attributes& more = {}) {
  Shape keep = Shape::filled(axes.rank(), keepdims.all ? 1 : 0);
  if (keepdims.each) {
    require_argument(std::ssize(*keepdims.each) == axes.rank(), op, site,
                     "keepdims has {} flags, but needs one for each of the axes {}", keepdims.each->size(), axes);
    std::copy(keepdims.each->begin(), keepdims.each->end(), keep.begin());
  }
  return apply(op, {x}, more.with({"axes", axes}).with({"keep", keep}), site);
}

const Operator kReduceSumOp{"reduce_sum", [](Lowering& op) { return reduce(op, sum_to); }};
const Operator kReduceMeanOp{"reduce_mean", [](Lowering& op) { return reduce(op, mean_to); }};
const Operator kReduceMaxOp{"reduce_max", [](Lowering& op) { return reduce(op, max_to); }};
const Operator kReduceMinOp{"reduce_min", [](Lowering& op) { return reduce(op, min_to); }};
const Operator kReduceMulOp{"reduce_mul", [](Lowering& op) { return reduce(op, product_to); }};

const Operator kNormOp{"norm", [](Lowering& op) {
  return reduce(op, [&](Value x, const Shape& shape) { return norm_to(x, shape, op.number("p")); });
}};

const Operator kArgmaxOp{"argmax", kExactNoGradient, lower_arg_reduction<false>};
const Operator kArgminOp{"argmin", kExactNoGradient, lower_arg_reduction<true>};

const Operator kChannelSumOp{"conv2d_reducesum", [](Lowering& op) {
  Shape shape = Shape::filled(op[0].rank(), 1);
  const int channels = axis_of(op[0], 1);
  shape[channels] = op[0].shape()[channels];
  return reshape(sum_to(op[0], shape), {shape[channels]});
}};

}  // namespace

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

Node reduce_mul_op(const Node& x, const Shape& axes, const KeepDims& keepdims, const Site& site) {
  return apply_reduction(kReduceMulOp, x, axes, keepdims, site);
}

Node norm_op(const Node& x, const Shape& axes, double p, const KeepDims& keepdims, const Site& site) {
  require_argument(p > 0, kNormOp, site, "p is {}, but must be positive", p);
  return apply_reduction(kNormOp, x, axes, keepdims, site, {{"p", p}});
}

Node argmax_op(const Node& x, int64_t axis, const Site& site) {
  return apply_reduction(kArgmaxOp, x, {axis}, false, site);
}
Node argmin_op(const Node& x, int64_t axis, const Site& site) {
  return apply_reduction(kArgminOp, x, {axis}, false, site);
}

Node conv2d_reducesum_op(const Node& x, const Site& site) { return apply(kChannelSumOp, {x}, {}, site); }

}  // namespace hetu
