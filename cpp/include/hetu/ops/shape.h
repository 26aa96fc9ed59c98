// Operators that rearrange elements. They keep every dtype exact, and negative axes count from the end.
#pragma once

#include "hetu/graph/node.h"

namespace hetu {

/// One extent may be -1.
Node array_reshape_op(const Node& x, const Shape& shape, const Site& site = {});
Node array_reshape_gradient_op(const Node& x, const Node& gradient, const Site& site = {});

/// Merges the axes from `start` to `end`, both included.
Node flatten_op(const Node& x, int64_t start = 0, int64_t end = -1, const Site& site = {});

/// Cuts one axis into several. One of `sizes` may be -1.
Node unflatten_op(const Node& x, int64_t axis, const Shape& sizes, const Site& site = {});

/// An empty `permutation` reverses the axes.
Node transpose_op(const Node& x, const Shape& permutation = {}, const Site& site = {});

/// Broadcasts `x` to the shape of `like`.
Node broadcastto_op(const Node& x, const Node& like, const Site& site = {});

/// -1 in `shape` keeps an extent. `add_axes` are the output's new axes; without them they come first.
Node broadcast_shape_op(const Node& x, const Shape& shape, const Shape& add_axes = {}, const Site& site = {});

/// Broadcasts one value per channel along axis 1 of `like`.
Node conv2d_broadcastto_op(const Node& x, const Node& like, const Site& site = {});

}  // namespace hetu
