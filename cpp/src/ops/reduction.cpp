#include "hetu/ops/reduction.h"

#include <cmath>

#include "primitives/along_axis.h"
#include "primitives/primitives.h"
#include "primitives/reduction.h"
#include "primitives/section.h"

namespace hetu {
namespace {

/// Applies `reduce_to(x, shape)` over the axes that the node names.
template <class ReduceTo>
Value reduce(const Lowering& op, const ReduceTo& reduce_to) {
  const Value x = op[0];
  const Shape axes = op.list("axes").empty() && op.flag("all") ? axes_in_order(x.rank()) : op.list("axes");
  constexpr int64_t kUntouched = -1;
  Shape keep = Shape::filled(x.rank(), kUntouched);
  for (int i = 0; i < axes.rank(); ++i) {
    const int axis = axis_of(x, axes[i]);
    require_shape(keep[axis] == kUntouched, "the axes {} repeat", axes);
    keep[axis] = op.has("keep") && i < op.list("keep").rank() ? op.list("keep")[i] : op.integer("keepdims");
  }
  Shape reduced;
  Shape shape;
  for (int axis = 0; axis < x.rank(); ++axis) {
    reduced.push_back(keep[axis] == kUntouched ? x.shape()[axis] : 1);
    if (keep[axis] != 0) shape.push_back(reduced.back());
  }
  const Value result = reshape(reduce_to(x, reduced), shape);
  return op.flag("rank_0") ? result : at_least_1d(result);
}

// A float32 counts exactly up to 2^24, and the comparison that made a mask is most often of floats.
Value lower_sum(Lowering& op) {
  const Value given = op.outputs_of(0).front();
  return reduce(op, [&](Value x, const Shape& shape) {
    const bool counts = given.dtype() == DType::Bool && x.count().known() && x.count() <= 1 << 24;
    return counts ? cast(sum_to(cast(given, DType::Float32), shape), DType::Int64) : sum_to(x, shape);
  });
}

/// With the order of its elements reversed. The lowest integer has no negative.
Value reversed(Value x) { return is_floating(x.dtype()) ? -x : elementwise(Elementwise::Xor, {x, fill_like(x, -1)}); }

Value min_to(Value x, const Shape& shape) { return reversed(max_to(reversed(x), shape)); }

Value log_sum_exp_to(Value x, const Shape& shape) {
  const Value largest = stop_gradient(max_to(x, shape));
  const Value shift = select(less(abs(largest), fill_like(largest, HUGE_VAL)), largest, fill_like(largest, 0));
  const Value total = sum_to(exp(x - shift), shape);
  // Elements that are all -inf get no gradient, where the logarithm's slope would make it NaN.
  return log(select(total, total, stop_gradient(total))) + shift;
}

Value variance_to(Value x, const Shape& shape, double correction) {
  const Value centred = x - mean_to(x, shape);
  const Value squares = sum_to(centred * centred, shape);
  if (!x.count().known()) return stand_in(x.graph(), squares.type());
  const int64_t count = x.shape().elements() / std::max<int64_t>(shape.elements(), 1);
  return squares / std::max(static_cast<double>(count) - correction, 0.0);
}

// A tree of products. Its derivatives divide by nothing, so they are exact with zeros.
Value product_to(Value x, const Shape& shape) {
  if (!x.count().known()) return stand_in(x.graph(), {x.dtype(), shape});
  if (x.count() == 0) return fill(x.graph(), {x.dtype(), shape}, 1);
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

Value first_largest(Value x, const Shape& shape, int axis) {
  const int64_t extent = x.shape()[axis];
  require_shape(extent != 0 && extent <= INT32_MAX, "axis {} of {} must have from 1 to {} elements", axis, x,
                INT32_MAX);
  if (extent > 1 << 24 && is_floating(x.dtype())) x = cast(x, DType::Float64);
  const Value wins = select(equal(x, x), equal(x, max_to(x, shape)), fill_like(x, 1));
  const Value places =
      reshape(iota(x.graph(), extent, x.dtype()), Shape{extent}.followed_by(Shape::filled(x.rank() - axis - 1, 1)));
  return cast(min_to(select(wins, places, fill_like(x, HUGE_VAL)), shape), DType::Int32);
}

template <bool Smallest>
Value lower_arg_reduction(Lowering& op) {
  return reduce(op, [&](Value x, const Shape& shape) {
    x = is_floating(x.dtype()) || size_of(x.dtype()) == 1 ? for_arithmetic(x) : promote(x, DType::Int64);
    require_value(op.list("axes").rank() == 1, "it runs along one axis, not {}", op.list("axes"));
    return first_largest(Smallest ? reversed(x) : x, shape, axis_of(x, op.list("axes")[0]));
  });
}

/// With "all", no axes stand for all. "keep" has a flag for each axis. Without "rank_0", one axis always remains.
std::string reduction(std::string_view name, std::string_view more = "") {
  return message(
      "{}(x; axes: ints, keepdims: bool = 0, keep: ints >= 0 <= 1 = none, all: bool = 0, rank_0: bool = 0{})", name,
      more);
}

void check_reduction(const Attributes& attributes, size_t /*operands*/) {
  const int flags = attributes.list(attributes.has("keep") ? "keep" : "axes").rank();
  require_value(flags == attributes.list("axes").rank(), "keepdims has {} flags, but needs one for each of the axes {}",
                flags, attributes.list("axes"));
}

Node apply_reduction(const Operator& op, const Node& x, const Shape& axes, const KeepDims& keepdims, const Site& site,
                     Attributes attributes = {}) {
  Shape keep;
  for (const bool flag : keepdims.each.value_or(std::vector<bool>{})) keep.push_back(flag ? 1 : 0);
  attributes.add(keepdims.each ? Attributes::Entry("keep", keep) : Attributes::Entry("keepdims", keepdims.all));
  return apply(op, {x}, attributes.with({"axes", axes}), site);
}

constexpr std::string_view kWraps = ", wraps: bool = 0";
constexpr OperatorTraits kReduces{.check = check_reduction};
constexpr OperatorTraits kReducesIntegers{.integers = true, .keeps_bools = true, .check = check_reduction};
constexpr OperatorTraits kAverages{.precision = PrecisionClass::Full, .check = check_reduction};
constexpr OperatorTraits kFinds{.exact = kAllInputs, .no_gradient = kAllInputs, .check = check_reduction};

const Operator kReduceSumOp{reduction("reduce_sum", kWraps),
                            {.integers = true, .precision = PrecisionClass::Full, .check = check_reduction},
                            lower_sum};
const Operator kReduceMeanOp{reduction("reduce_mean"), kAverages, [](Lowering& op) { return reduce(op, mean_to); }};
const Operator kReduceMaxOp{reduction("reduce_max"), kReducesIntegers, [](Lowering& op) { return reduce(op, max_to); }};
const Operator kReduceMinOp{reduction("reduce_min"), kReducesIntegers, [](Lowering& op) { return reduce(op, min_to); }};
const Operator kReduceMulOp{reduction("reduce_mul", kWraps), kReducesIntegers,
                            [](Lowering& op) { return reduce(op, product_to); }};
const Operator kLogSumExpOp{reduction("logsumexp"), kAverages, [](Lowering& op) { return reduce(op, log_sum_exp_to); }};

const Operator kVarOp{reduction("var", ", correction: float >= 0 = 0"), kAverages, [](Lowering& op) {
  return reduce(op, [&](Value x, const Shape& shape) { return variance_to(x, shape, op.number("correction")); });
}};

const Operator kNormOp{reduction("norm", ", p: float > 0"), kReduces, [](Lowering& op) {
  return reduce(op, [&](Value x, const Shape& shape) { return norm_to(x, shape, op.number("p")); });
}};

const Operator kArgmaxOp{reduction("argmax"), kFinds, lower_arg_reduction<false>};
const Operator kArgminOp{reduction("argmin"), kFinds, lower_arg_reduction<true>};

const Operator kChannelSumOp{"conv2d_reducesum(x)", kIntegers, [](Lowering& op) {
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
