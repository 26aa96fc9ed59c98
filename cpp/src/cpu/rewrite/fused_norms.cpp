#include "cpu/rewrite/fused_norms.h"

namespace hetu {
namespace {

bool normalise_overwrites(const Instruction& /*instruction*/, size_t input) { return input != 1; }

}  // namespace

const Primitive kBatchStatistics{"batch_statistics", PrimitiveKind::Kernel, kNoGradientRule, unsharded,
                                 kMemoryBound,       PrecisionClass::Full,  kOutOfPlace};
const Primitive kNormalise{"normalise",  PrimitiveKind::Kernel,   kNoGradientRule,     unsharded,
                           kMemoryBound, PrecisionClass::Follows, normalise_overwrites};

}  // namespace hetu
