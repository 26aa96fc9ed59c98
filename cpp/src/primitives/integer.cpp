#include "primitives/integer.h"

#include "primitives/primitives.h"

namespace hetu {

const Primitive kIntegerArithmetic{"integer_arithmetic", PrimitiveKind::Kernel, no_gradient};

Value integer_arithmetic(IntegerFunction function, Value a, Value b) {
  const Shape shape = broadcast_shapes(a.shape(), b.shape());
  return emit(kIntegerArithmetic, {broadcast(a, shape), broadcast(b, shape)}, shape,
              {{"function", static_cast<int>(function)}});
}

}  // namespace hetu
