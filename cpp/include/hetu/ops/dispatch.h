#pragma once

#include "hetu/graph/node.h"

namespace hetu {

/// States the layout that the readers of `x` want on their devices: axis i cut into `parts[i]` pieces, and the whole
/// repeated `duplicate` times. Devices are ordered by copy, then row-major by piece. The value is that of `x`.
///
/// A dispatched variable lives only as those shards, and so does its optimizer's state.
Node dispatch(const Node& x, const Shape& parts, int64_t duplicate = 1, const Site& site = {});

}  // namespace hetu
