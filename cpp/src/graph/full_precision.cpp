#include "graph/full_precision.h"

namespace hetu {

const Primitive kFullPrecision{"full_precision", PrimitiveKind::View,
                               [](const Backward& op) { return Values{op.gradient}; }};

Value full_precision(Value x) { return x.dtype() == DType::Float32 ? emit(kFullPrecision, {x}, x.shape()) : x; }

}  // namespace hetu
