#include "primitives/ordering.h"

namespace hetu {

Value cumsum(Value lines, bool reverse) { return emit(kCumsum, {lines}, lines.shape(), {{"reverse", reverse}}); }

const Primitive kArgsort{"argsort", PrimitiveKind::Kernel, no_gradient};
const Primitive kCumsum{"cumsum", PrimitiveKind::Kernel,
                        [](const Backward& op) { return Values{cumsum(op.gradient, !op.attributes.flag("reverse"))}; }};

}  // namespace hetu
