#pragma once

// The interaction of a click model's features: the dot product of each two rows of a matrix.

#include "graph/typed_graph.h"

namespace hetu {

/// float32 [batch, rows, width] to [batch, pairs]: what lies on and below the diagonal "offset", 0 or -1, of each
/// matrix times its transpose.
extern const Primitive kPairProducts;
extern const Primitive kPairProductsGradient;  ///< (gradient, x)

/// The elements of each matrix of `x` on and below the diagonal `offset`, row by row.
Value lower_triangle(Value x, int64_t offset);

/// The same without the rest of the matrices, if those are such products. Otherwise none.
Value pair_products_behind(Value x, int64_t offset);

}  // namespace hetu
