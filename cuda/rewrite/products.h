// What suits matrix products in half precision to cuBLASLt.
#pragma once

#include "graph/typed_graph.h"

namespace hetu::cuda {

/// Pads the rows of a large product's operands with zeros to whole vectors of 16 bytes, which the fast kernels of the
/// tensor cores need. Readers get a slice of the result.
void pad_products(Graph& graph);

/// Lets a product have a float32 addend and result, where a cast would otherwise stand alone before or after it.
void widen_products(Graph& graph);

}  // namespace hetu::cuda
