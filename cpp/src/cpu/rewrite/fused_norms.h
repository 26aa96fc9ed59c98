// The primitives that `fuse_norms` emits, for the CPU. No operand is empty.
#pragma once

#include "graph/typed_graph.h"

namespace hetu {

/// As `kBatchNorm`, or `kGroupNorm` if it has "groups". A fourth input is added to y, and then its instruction's
/// program, if any, is applied. A fourth output holds the factors of y = (x - center) * slope + offset: for each
/// sample, a row of each for the channels.
extern const Primitive kNormalise;

/// (x, those factors) and perhaps the addend, to the same y again.
extern const Primitive kRenormalise;

/// As the gradient of either norm, with the factors as a last input. Its instruction's program takes y, which is
/// computed again, and the first input to the gradient of y.
extern const Primitive kNormaliseGradient;

/// As `kLayerNormGradient` or `kRmsNormGradient`, with a last input that is added to the gradient of x.
extern const Primitive kAddedNormGradient;

}  // namespace hetu
