#pragma once

#include "graph/operator.h"
#include "hetu/ops/image.h"

namespace hetu {

/// Checks a constructor's arguments, and returns them as a `Window` reads them.
Attributes window_attributes(const Operator& op, const ConvOptions& options, const Site& site);

}  // namespace hetu
