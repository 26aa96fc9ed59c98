#include "primitives/ordering.h"

#include "primitives/primitives.h"

namespace hetu {

Value cumsum(Value lines, bool reverse) {
  const auto add_up = [&](Value terms) { return emit(kCumsum, {terms}, terms.shape(), {{"reverse", reverse}}); };
  return is_floating(lines.dtype()) ? add_up(lines) : summed_exactly(lines, add_up);
}

namespace {

AxisLabels labels_of_cumsum(const Instruction& instruction) {
  return by_position(instruction, [](int axis) { return axis != 1; });
}

Values gradient_of_cumsum(const Backward& op) { return Values{cumsum(op.gradient, !op.attributes.flag("reverse"))}; }

}  // namespace

const Primitive kArgsort{"argsort",    PrimitiveKind::Kernel,   no_gradient, first_axis,
                         kMemoryBound, PrecisionClass::Follows, kOutOfPlace};
const Primitive kCumsum{"cumsum",     PrimitiveKind::Kernel, gradient_of_cumsum, labels_of_cumsum,
                        kMemoryBound, PrecisionClass::Full,  kOutOfPlace};

}  // namespace hetu
