#include "cpu/rewrite/fused_rows.h"

namespace hetu {

const Primitive kCsrMatmulRelu{"csr_matmul_relu", PrimitiveKind::Kernel,   kNoGradientRule, unsharded,
                               kMemoryBound,      PrecisionClass::Follows, kOutOfPlace};
const Primitive kUpdateRows{"update_rows", PrimitiveKind::Kernel,   kNoGradientRule, unsharded,
                            kMemoryBound,  PrecisionClass::Follows, kOutOfPlace};

}  // namespace hetu
