#include "primitives/primitives.h"

#include "primitives/along_axis.h"
#include "primitives/evaluation.h"
#include "primitives/section.h"

namespace hetu {
namespace {

AxisLabels labels_of_sum(const Instruction& instruction) {
  return {{axes_in_order(instruction.inputs[0].rank())}, untouched_axes(instruction).outputs, true, true};
}

Values gradient_of_sum(const Backward& op) { return Values{broadcast(op.gradient, op[0].shape())}; }

Values gradient_of_max(const Backward& op) {
  const Value wins = equal(op[0], op.output);
  return Values{select(wins, op.gradient / sum_to(wins, op.output.shape()), fill_like(op.gradient, 0))};
}

}  // namespace

const Primitive kSum{"sum",        PrimitiveKind::Kernel, gradient_of_sum, labels_of_sum,
                     kMemoryBound, PrecisionClass::Full,  kOutOfPlace,     {.evaluate = evaluate_sum}};

const Primitive kMax{"max",        PrimitiveKind::Kernel,   gradient_of_max, untouched_axes,
                     kMemoryBound, PrecisionClass::Follows, kOutOfPlace,     {.evaluate = evaluate_max}};

namespace {

Value reduce_integers(const Primitive& primitive, Value x, const Shape& shape, int64_t of_nothing) {
  if (x.count() == 0) return fill(x.graph(), {DType::Int64, shape}, of_nothing);
  Shape axes;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (shape[axis] != x.shape()[axis]) axes.push_back(axis);
  }
  Attributes attributes{{"axes", axes}};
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

Shape collapsed(Value x, int64_t axis) {
  Shape shape = x.shape();
  shape[axis_of(x, axis)] = 1;
  return shape;
}

}  // namespace hetu
