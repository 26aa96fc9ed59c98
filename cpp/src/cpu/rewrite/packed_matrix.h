#pragma once

#include "graph/typed_graph.h"

namespace hetu {

/// A matrix in the order in which the CPU's matmul reads it, which depends only on the SIMD level and on what it rounds
/// to. Half precision stays so.
extern const Primitive kPackMatrix;

/// A matrix of int8, or of uint8 less 128, to the operands of a `kPackedMatmul` with scales of 1, and its rows' sums.
extern const Primitive kPackBytes;

/// (packed, scales, x, x's zeros by row, the weights' zeros and sums by row) to (x - zeros) times the transposed
/// (weights - zeros), in float32. x is int8, or uint8 less 128.
extern const Primitive kByteMatmul;

}  // namespace hetu
