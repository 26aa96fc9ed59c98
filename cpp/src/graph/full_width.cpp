#include "graph/full_width.h"

namespace hetu {

const Primitive kFullWidth{"full_width", PrimitiveKind::View, [](const Backward& op) { return Values{op.gradient}; }};

Value full_width(Value x) { return x.dtype() == DType::Float32 ? emit(kFullWidth, {x}, x.shape()) : x; }

}  // namespace hetu
