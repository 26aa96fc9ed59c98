#include "primitives/reduction.h"

#include "primitives/along_axis.h"
#include "primitives/section.h"

namespace hetu {

const Primitive kSum{
    .name = "sum",
    .gradient = [](const Backward& op) { return Values{broadcast(op.gradient, op[0].shape())}; },
    .precision = PrecisionClass::Full,
};

const Primitive kMax{"max", PrimitiveKind::Kernel, [](const Backward& op) {
  return Values{select(equal(op[0], op.output), op.gradient, fill_like(op.gradient, 0))};
}};

Value sum_to(Value x, const Shape& shape) {
  if (x.shape() == shape) return x;
  const Value sum = emit(kSum, {for_arithmetic(x)}, shape);
  return cast(sum, x.dtype());
}

Value max_to(Value x, const Shape& shape) {
  if (x.shape() == shape) return x;
  return cast(emit(kMax, {for_arithmetic(x)}, shape), x.dtype());
}

Value mean_to(Value x, const Shape& shape) {
  double count = 1;
  for (int axis = 0; axis < x.rank(); ++axis) count *= shape[axis] == 1 ? static_cast<double>(x.shape()[axis]) : 1;
  return sum_to(x, shape) / count;
}

Shape collapsed(Value x, int64_t axis) {
  Shape shape = x.shape();
  shape[axis_of(x, axis)] = 1;
  return shape;
}

}  // namespace hetu
