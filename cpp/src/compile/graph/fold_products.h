// The optional passes that let a matrix product do the work around it.
#pragma once

#include <optional>

#include "graph/typed_graph.h"

namespace hetu {

/// Lets a product accumulate onto what is added to it, apply an activation or its gradient, and sum a factor for a
/// bias's gradient. A device may do more of that if `amp` is going to round the factors.
void fold_products(Graph& graph, std::optional<DType> amp);

/// The part of it that finds GELUs of the tanh form and their gradients, however they are spelt.
void fold_gelus(Graph& graph, DType amp);

}  // namespace hetu
