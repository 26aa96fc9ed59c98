// The reductions beyond the sums and maxima of primitives.h.
#pragma once

#include "graph/typed_graph.h"

namespace hetu {

/// The Euclidean norm of a float32 over "axes", which keep an extent of 1. No square overflows or vanishes.
extern const Primitive kLength;

/// The p-norm over the axes where `shape` is 1.
Value norm_to(Value x, const Shape& shape, double p);

/// To the mean and the biased variance over "axes", which keep an extent of 1. A large mean costs no accuracy.
extern const Primitive kMoments;

/// The mean over the axes where `shape` is 1. The variance is its sibling.
Value moments(Value x, const Shape& shape);

/// A `kFused` of floats, some of whose outputs are smaller than its inputs. Each of those is reduced as by `kSum`, or
/// as by `kMax` if its bit in "maxima" is set. Only `fuse_reductions` emits it.
///
/// Where its kernel mixes precisions, all totals have one shape, their terms may be inputs of the program, and a bit in
/// "as_float16" or "as_bfloat16" has the terms rounded so.
extern const Primitive kFusedReduction;

}  // namespace hetu
