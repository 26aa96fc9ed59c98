// The optional passes that emit what only the GPU has kernels for.
#pragma once

#include "backend/backend.h"

namespace hetu::cuda {

/// Makes a sum of `kSumSquares`, as in the norm of all gradients, one that has all their inputs.
void join_squares(Graph& graph);

/// Transposes the pieces of a concatenation in the place of the whole, which is then made in the order that is read.
void transpose_pieces(Graph& graph);

/// Sums a bag's rows as it reads them.
void fuse_bags(Graph& graph);

/// Makes one step of the lookups of many tables, and one of their row-sparse updates.
void join_tables(Graph& graph);

/// Joins norms, softmax and other reductions along rows with each other and with the programs around them.
void fuse_row_programs(Graph& graph);

/// All of them. Those of one stage run in this order.
std::span<const Rewrite> rewrites();

}  // namespace hetu::cuda
