// The optional passes that emit what only the CPU has kernels for.
#pragma once

#include "graph/rewrite.h"

namespace hetu {

/// Joins convolutions and pooling with their neighbours.
void fuse_images(Graph& graph);

/// Joins norms with the residuals and activations around them.
void fuse_norms(Graph& graph);

/// Joins the steps of lookups, of sorts and of sparse matmuls.
void fuse_rows(Graph& graph);

/// Multiplies the pieces of a concatenation, or makes the slices of a product, one by one.
void split_products(Graph& graph);

/// Lets a matmul read a weight of bytes as it is, where the graph would widen and scale it first.
void pack_bytes(Graph& graph);

/// Packs a matrix for the CPU's products once, where many read it or it does not change from run to run. Factors
/// in half precision are read as they are.
void pack_weights(Graph& graph);

}  // namespace hetu
