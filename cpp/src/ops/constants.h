#pragma once

#include "primitives/primitives.h"

namespace hetu {

/// A tensor of few elements, from all of them or from one for all. One that is `kUnknownSize` is not known.
Value constant(Graph& graph, const TensorType& type, const std::vector<Scalar>& elements);

}  // namespace hetu
