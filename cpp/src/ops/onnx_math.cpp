// The ONNX family: arithmetic that is exact on integers, which wrap at 64 bits.
#include <algorithm>
#include <array>
#include <cmath>

#include "ops/onnx.h"
#include "primitives/ordering.h"
#include "primitives/reduction.h"

namespace hetu {
namespace {

/// The attribute "function" of a reduction, a scan or a scatter.
enum class Fold : uint8_t { Sum, Product, Maximum, Minimum, Mean, Replace };

Fold fold_of(const Lowering& op) {
  const int64_t function = op.integer("function");
  require(function >= 0 && function <= static_cast<int64_t>(Fold::Replace), ErrorKind::Value, "{} is no fold",
          function);
  return static_cast<Fold>(function);
}

Value combine(Fold fold, Value a, Value b) {
  if (fold == Fold::Replace) return b;
  using enum IntegerFunction;
  constexpr std::array kOfIntegers{Add, Multiply, Larger, Smaller, Add};
  constexpr std::array kOfFloats{Elementwise::Add, Elementwise::Mul, Elementwise::Maximum, Elementwise::Minimum,
                                 Elementwise::Add};
  const auto row = static_cast<size_t>(fold);
  return is_floating(a.dtype()) ? elementwise(kOfFloats[row], {a, b}) : integer_arithmetic(kOfIntegers[row], a, b);
}

Value neutral(Fold fold, Value like, const Shape& shape) {
  constexpr std::array<double, 6> kNeutral{0, 1, -HUGE_VAL, HUGE_VAL, 0, 0};
  return fill(like.graph(), {like.dtype(), shape}, kNeutral[static_cast<size_t>(fold)]);
}

/// `select` for widened operands of any dtype.
Value pick(Value condition, Value a, Value b) {
  const Value flags = cast(cast(condition, DType::Bool), a.dtype());
  if (is_floating(a.dtype())) return select(flags, a, b);
  return combine(Fold::Sum, b, combine(Fold::Product, flags, integer_arithmetic(IntegerFunction::Subtract, a, b)));
}

/// Halves each axis that `shape` lacks, until one element is left.
Value fold_to(Fold fold, Value x, const Shape& shape) {
  if (x.shape().elements() == 0) return neutral(fold, x, shape);
  for (int axis = 0; axis < x.rank(); ++axis) {
    for (int64_t left = x.shape()[axis]; left > shape[axis]; left = x.shape()[axis]) {
      const Value pairs = combine(fold, slice_axis(x, axis, 0, left / 2), slice_axis(x, axis, left / 2, left / 2));
      x = left % 2 == 0 ? pairs : concat({pairs, slice_axis(x, axis, left - 1, 1)}, axis);
    }
  }
  return x;
}

Value reduce_to(Fold fold, Value x, const Shape& shape) {
  if (!is_floating(x.dtype())) {
    const Value total = fold_to(fold, x, shape);
    if (fold != Fold::Mean || shape.elements() == 0) return total;
    return integer_arithmetic(IntegerFunction::Divide, total, x.shape().elements() / shape.elements());
  }
  switch (fold) {
    case Fold::Sum: return sum_to(x, shape);
    case Fold::Mean: return mean_to(x, shape);
    case Fold::Maximum: return max_to(x, shape);
    case Fold::Minimum: return -max_to(-x, shape);
    default: return fold_to(fold, x, shape);
  }
}

Value lower_reduce(Lowering& op) {
  const Value x = op[0];
  Shape axes = known_axes(op[1], x.rank());
  if (axes.empty() && !op.flag("noop_with_empty_axes")) axes = axes_in_order(x.rank());
  Shape kept = x.shape();
  Shape rest;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (std::ranges::count(axes, axis) > 0) kept[axis] = 1;
    else rest.push_back(kept[axis]);
  }
  return cast(reshape(reduce_to(fold_of(op), widened(x), kept), op.flag("keepdims") ? kept : rest), x.dtype());
}

Value lower_scan(Lowering& op) {
  const Fold fold = fold_of(op);
  const Shape axes = known_axes(op[1], op[0].rank());
  require_shape(axes.rank() == 1, "it runs along one axis, not {}", axes);
  const Shape lines = lines_along(op[0].shape(), static_cast<int>(axes[0]));
  if (lines.elements() == 0) return op[0];
  const int64_t count = lines[1];
  const auto turned = [&](Value x) { return op.flag("reverse") ? slice_axis(x, 1, count - 1, count, -1) : x; };
  const auto delayed = [&](Value x, int64_t steps) {
    return concat({neutral(fold, x, {lines[0], steps, lines[2]}), slice_axis(x, 1, 0, count - steps)}, 1);
  };
  Value x = turned(reshape(widened(op[0]), lines));
  if (op.flag("exclusive")) x = delayed(x, 1);
  if (fold == Fold::Sum && is_floating(x.dtype())) {
    x = emit(kCumsum, {x}, lines, {{"reverse", false}});
  } else {
    for (int64_t steps = 1; steps < count; steps *= 2) x = combine(fold, delayed(x, steps), x);
  }
  return cast(reshape(turned(x), op[0].shape()), op[0].dtype());
}

/// A stable sort brings the updates of each place together. The last of them gathers the others, and is written.
Value scatter(Fold fold, Value x, Value updates, Value places) {
  const int64_t count = places.shape()[0];
  if (fold == Fold::Sum && is_floating(x.dtype())) return x + identity(scatter_rows(places, updates, x.shape()));
  const Value order =
      reshape(emit(kArgsort, {reshape(places, {1, count})}, {1, count}, {{"descending", false}}), {count});
  places = gather_rows(places, order);
  updates = gather_rows(updates, order);
  const auto differ = [&](int64_t apart) {
    return integer_arithmetic(IntegerFunction::Compare, slice_axis(places, 0, apart, count - apart),
                              slice_axis(places, 0, 0, count - apart));
  };
  for (int64_t apart = 1; apart < count && fold != Fold::Replace; apart *= 2) {
    const Value later = slice_axis(updates, 0, apart, count - apart);
    const Value both = combine(fold, slice_axis(updates, 0, 0, count - apart), later);
    updates = concat({slice_axis(updates, 0, 0, apart), pick(differ(apart), later, both)}, 0);
  }
  const Value is_last = concat({cast(differ(1), DType::Float64), fill(x.graph(), {DType::Float64, {1}}, 1)}, 0);
  const Value winner =
      identity(scatter_rows(places, (iota(x.graph(), count, DType::Float64) + 1) * is_last, x.shape()));
  return pick(winner, combine(fold, x, gather_rows(updates, cast(winner - 1, DType::Int64))), x);
}

Value lower_onnx_scatter(Lowering& op) {
  require_shape(op[1].shape() == op[2].shape(), "got the updates {} for places of shape {}", op[1], op[2].shape());
  if (op[1].shape().elements() == 0) return op[0];
  const Value x = flattened(widened(op[0]));
  const Value y =
      scatter(fold_of(op), x, flattened(cast(op[1], x.dtype())), checked_indices(flattened(op[2]), x.shape()[0]));
  return cast(reshape(y, op[0].shape()), op[0].dtype());
}

/// (a, b) to int64, by an `IntegerFunction`.
const OnnxOperator kIntegerOp{"onnx_integer", 2, 0, {"function"}, [](Lowering& op) {
  return integer_arithmetic(static_cast<IntegerFunction>(op.integer("function")), cast(op[0], DType::Int64),
                            cast(op[1], DType::Int64));
}};

/// (x). Unlike `log_op`, it makes NaN of a negative number.
const OnnxOperator kOnnxLogOp{
    "onnx_log", 1, 1, {}, [](Lowering& op) { return cast(log(for_arithmetic(op[0])), op[0].dtype()); }};

/// (a, b, condition)
const OnnxOperator kOnnxWhereOp{"onnx_where", 3, 2, {}, [](Lowering& op) {
  const Value a = widened(op[0]);
  return cast(pick(op[2], a, cast(op[1], a.dtype())), op[0].dtype());
}};

/// (x, axes)
const OnnxOperator kReduceOp{
    "onnx_reduce", 2, 1, {"function", "keepdims", "noop_with_empty_axes"}, when_specialised<lower_reduce>};

/// (x, axis)
const OnnxOperator kScanOp{"onnx_scan", 2, 1, {"function", "exclusive", "reverse"}, when_specialised<lower_scan>};

/// (x, updates, their places among the elements of x)
const OnnxOperator kScatterOp{"onnx_scatter", 3, 2, {"function"}, lower_onnx_scatter};

}  // namespace
}  // namespace hetu
