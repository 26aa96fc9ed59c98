#include "cpu/rewrite/fused_norms.h"

namespace hetu {
namespace {

bool is_image_or_addend(const Instruction& /*norm*/, size_t input) { return input == 0 || input == 3; }
bool is_incoming_gradient(const Instruction& /*norm*/, size_t input) { return input == 0; }
bool is_gradient_or_addend(const Instruction& norm, size_t input) {
  return input == 0 || input + 1 == norm.inputs.size();
}

}  // namespace

const Primitive kNormalise{"normalise",  PrimitiveKind::Kernel,   kNoGradientRule,   unsharded,
                           kMemoryBound, PrecisionClass::Follows, is_image_or_addend};
const Primitive kRenormalise{"renormalise", PrimitiveKind::Kernel,   kNoGradientRule, unsharded,
                             kMemoryBound,  PrecisionClass::Follows, kOutOfPlace};
const Primitive kNormaliseGradient{"normalise_gradient", PrimitiveKind::Kernel,   kNoGradientRule,     unsharded,
                                   kMemoryBound,         PrecisionClass::Follows, is_incoming_gradient};
const Primitive kAddedNormGradient{"added_norm_gradient", PrimitiveKind::Kernel,   kNoGradientRule,      unsharded,
                                   kMemoryBound,          PrecisionClass::Follows, is_gradient_or_addend};

}  // namespace hetu
