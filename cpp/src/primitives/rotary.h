#pragma once

#include "graph/typed_graph.h"

namespace hetu {

/// (x, positions). `x` is float32, (batch, heads, length, width) and not empty. The positions are float64, and (batch
/// or 1, 1, length, 1). Pair `i` of a vector is turned by `position * exp(i * "decay")`, or back if "inverse". It is
/// the elements `2i` and `2i + 1` if "interleaved", and otherwise `i` and `i + width / 2`.
extern const Primitive kRotate;

/// Unlike the primitive, it takes any float `x` of (..., length, width). The positions have one axis less.
Value rotate(Value x, Value positions, double decay, bool interleaved);

}  // namespace hetu
