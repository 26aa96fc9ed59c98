#include "primitives/reduction.h"

#include <cmath>

#include "primitives/along_axis.h"
#include "primitives/evaluation.h"
#include "primitives/primitives.h"
#include "primitives/section.h"

namespace hetu {
namespace {

AxisLabels labels_of_sum(const Instruction& instruction) {
  return {{axes_in_order(instruction.inputs[0].rank())}, untouched_axes(instruction).outputs, true, true};
}

AxisLabels labels_of_max(const Instruction& instruction) {
  AxisLabels labels = labels_of_sum(instruction);
  labels.linear = false;
  labels.maximum = true;
  return labels;
}

Values gradient_of_sum(const Backward& op) { return Values{broadcast(op.gradient, op[0].shape())}; }

Values gradient_of_max(const Backward& op) {
  const Value wins = equal(op[0], op.output);
  return Values{select(wins, op.gradient / sum_to(wins, op.output.shape()), fill_like(op.gradient, 0))};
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

Value norm_by_powers(Value x, const Shape& shape, double p) {
  const Value scale = p > 1 ? norm_scale(x, shape, p) : fill(x.graph(), {x.dtype(), shape}, 1);
  x = x / scale;
  const Value total = sum_to(p == 2 ? x * x : pow(abs(x), fill_like(x, p)), shape);
  // The root is kept away from zero, where its slope is infinite and the gradient would be NaN.
  const Value safe = select(total, total, fill_like(total, 1));
  return scale * select(total, p == 2 ? sqrt(safe) : pow(safe, fill_like(safe, 1 / p)), fill_like(total, 0));
}

Shape without_axes(Value x, const Attributes& attributes) {
  Shape shape = x.shape();
  for (const int64_t axis : attributes.list("axes")) shape[axis] = 1;
  return shape;
}

Values spell_out_length(const Values& inputs, const Attributes& attributes) {
  return {norm_by_powers(inputs[0], without_axes(inputs[0], attributes), 2)};
}

Values spell_out_moments(const Values& inputs, const Attributes& attributes) {
  const Value mean = mean_to(inputs[0], without_axes(inputs[0], attributes));
  const Value centred = inputs[0] - mean;
  return {mean, mean_to(centred * centred, mean.shape())};
}

// Where the length is zero, so are all its derivatives.
Values gradient_of_length(const Backward& op) {
  const Value length = op.output;
  const Value direction = op[0] / select(length, length, fill_like(length, 1));
  return Values{direction * select(length, op.gradient, fill_like(length, 0))};
}

Shape reduced_axes(Value x, const Shape& shape) {
  Shape axes;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (shape[axis] != x.shape()[axis]) axes.push_back(axis);
  }
  return axes;
}

}  // namespace

const Primitive kLength{"length",     PrimitiveKind::Kernel, gradient_of_length, untouched_axes,
                        kMemoryBound, PrecisionClass::Full,  kOutOfPlace,        {.decompose = spell_out_length}};

const Primitive kMoments{"moments",    PrimitiveKind::Kernel, kNoGradientRule, untouched_axes,
                         kMemoryBound, PrecisionClass::Full,  kOutOfPlace,     {.decompose = spell_out_moments}};

const Primitive kFusedReduction{"elementwise_reduction",
                                PrimitiveKind::Kernel,
                                kNoGradientRule,
                                unsharded,
                                kMemoryBound,
                                PrecisionClass::Full,
                                any_input};

const Primitive kSum{"sum",        PrimitiveKind::Kernel, gradient_of_sum, labels_of_sum,
                     kMemoryBound, PrecisionClass::Full,  kOutOfPlace,     {.evaluate = evaluate_sum}};

const Primitive kMax{"max",        PrimitiveKind::Kernel,   gradient_of_max, labels_of_max,
                     kMemoryBound, PrecisionClass::Follows, kOutOfPlace,     {.evaluate = evaluate_max}};

namespace {

Value reduce_integers(const Primitive& primitive, Value x, const Shape& shape, int64_t of_nothing) {
  if (x.count() == 0) return fill(x.graph(), {DType::Int64, shape}, of_nothing);
  Attributes attributes{{"axes", reduced_axes(x, shape)}};
  if (&primitive == &kIntegerSum && x.graph().checks_integers) attributes.add({"checked", true});
  return emit(primitive, {x}, shape, attributes);
}

}  // namespace

Value sum_to(Value x, const Shape& shape) {
  if (x.shape() == shape) return x;
  if (x.dtype() == DType::Int64) return reduce_integers(kIntegerSum, x, shape, 0);
  return cast(emit(kSum, {for_arithmetic(x)}, shape), x.dtype());
}

Value max_to(Value x, const Shape& shape) {
  if (x.shape() == shape) return x;
  if (x.dtype() == DType::Int64) return reduce_integers(kIntegerMax, x, shape, INT64_MIN);
  return cast(emit(kMax, {for_arithmetic(x)}, shape), x.dtype());
}

Value mean_to(Value x, const Shape& shape) {
  Shape reduced;
  for (int axis = 0; axis < x.rank(); ++axis) reduced.push_back(shape[axis] == 1 ? x.shape()[axis] : 1);
  const Value sum = sum_to(x, shape);
  return sum / (reduced.is_known() ? fill_like(sum, reduced.elements()) : stand_in(x.graph(), sum.type()));
}

Value moments(Value x, const Shape& shape) {
  const TensorType type{x.dtype(), shape};
  return x.graph().emit(kMoments, {x}, {type, type}, {{"axes", reduced_axes(x, shape)}});
}

Value norm_to(Value x, const Shape& shape, double p) {
  if (p == 1) return sum_to(abs(x), shape);
  if (std::isinf(p)) return elementwise(Elementwise::Relu, {max_to(abs(x), shape)});  // of nothing, 0
  // Exporters read the formula for unknown sizes, and know only the plain primitives.
  if (p != 2 || x.dtype() != DType::Float32 || x.shape() == shape || !x.shape().is_known())
    return norm_by_powers(x, shape, p);
  return emit(kLength, {x}, shape, {{"axes", reduced_axes(x, shape)}});
}

Shape collapsed(Value x, int64_t axis) {
  Shape shape = x.shape();
  shape[axis_of(x, axis)] = 1;
  return shape;
}

}  // namespace hetu
