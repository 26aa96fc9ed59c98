#pragma once

#include "primitives/primitives.h"

namespace hetu {

/// The mean over the axes where `shape`, which has the rank of `x`, is 1.
Value mean_to(Value x, const Shape& shape);

/// The shape of `x`, with extent 1 along `axis`.
Shape collapsed(Value x, int64_t axis);

}  // namespace hetu
