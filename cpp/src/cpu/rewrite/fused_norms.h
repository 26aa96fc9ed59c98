// The primitives that `fuse_norms` emits, for the CPU. No operand is empty.
#pragma once

#include "graph/typed_graph.h"

namespace hetu {

/// As `kBatchNorm`, but in place of y it gives three rows: the center, slope and offset of each channel.
extern const Primitive kBatchStatistics;

/// (x, those rows) and perhaps an addend, to (x - center) * slope + offset + addend, and then "relu".
extern const Primitive kNormalise;

}  // namespace hetu
