#include "backend/assembly.h"

#include <algorithm>

#include "graph/axis_labels.h"

namespace hetu {
namespace {

bool is_placed_first(const Instruction& assembly, size_t input) {
  const auto forwards = [](int64_t step) { return step == 1; };
  return input == 0 && assembly.attributes.integer("placed") > 0 &&
         std::ranges::all_of(assembly.attributes.list("step"), forwards);
}

}  // namespace

const Primitive kAssemble{"assemble",   PrimitiveKind::Kernel,   kNoGradientRule, unsharded,
                          kMemoryBound, PrecisionClass::Follows, is_placed_first};

}  // namespace hetu
