#pragma once

#include "graph/typed_graph.h"

namespace hetu {

/// A matrix in the order in which the CPU's float32 matmul reads it, which depends on the SIMD level.
extern const Primitive kPackMatrix;

}  // namespace hetu
