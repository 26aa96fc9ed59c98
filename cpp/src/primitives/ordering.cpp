#include "primitives/ordering.h"

namespace hetu {

Value cumsum(Value lines, bool reverse) { return emit(kCumsum, {lines}, lines.shape(), {{"reverse", reverse}}); }

const Primitive kArgsort{"argsort", PrimitiveKind::Kernel, no_gradient};
const Primitive kCumsum{
    .name = "cumsum",
    .gradient = [](const Backward& op) { return Values{cumsum(op.gradient, !op.attributes.flag("reverse"))}; },
    .precision = PrecisionClass::Full,
};

}  // namespace hetu
