#include "primitives/ordering.h"

#include "primitives/primitives.h"

namespace hetu {

Value cumsum(Value lines, bool reverse) {
  const auto add_up = [&](Value terms) { return emit(kCumsum, {terms}, terms.shape(), {{"reverse", reverse}}); };
  return is_floating(lines.dtype()) ? add_up(lines) : summed_exactly(lines, add_up);
}

namespace {

Values gradient_of_cumsum(const Backward& op) { return Values{cumsum(op.gradient, !op.attributes.flag("reverse"))}; }

}  // namespace

const Primitive kArgsort{"argsort",    PrimitiveKind::Kernel,   no_gradient, unsharded,
                         kMemoryBound, PrecisionClass::Follows, kOutOfPlace};
const Primitive kCumsum{"cumsum",     PrimitiveKind::Kernel, gradient_of_cumsum, unsharded,
                        kMemoryBound, PrecisionClass::Full,  kOutOfPlace};

}  // namespace hetu
