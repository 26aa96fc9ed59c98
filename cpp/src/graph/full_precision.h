#pragma once

#include "graph/typed_graph.h"

namespace hetu {

/// Changes nothing, but under mixed precision what is computed from it stays in float32, products too.
extern const Primitive kFullPrecision;

Value full_precision(Value x);

}  // namespace hetu
