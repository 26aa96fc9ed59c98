// Operators that pick, place and rearrange elements. Negative axes count from the end. Indices may have any dtype;
// floats are truncated, and one out of range refuses the run.
#pragma once

#include "hetu/core/scalar.h"
#include "hetu/graph/node.h"

namespace hetu {

/// For axis 1, result[i, j, k] = x[i, indices[i, j, k], k]. On the other axes the indices are no larger than `x`.
Node gather_op(const Node& x, int64_t axis, const Node& indices, const Site& site = {});

/// `x`, plus each of `values` at the place that `gather_op` would read it from. Sums keep one order.
Node scatter_add_op(const Node& x, int64_t axis, const Node& indices, const Node& values, const Site& site = {});

/// `value` where `mask` is not zero, and `x` elsewhere. The mask broadcasts to `x`.
Node masked_fill_op(const Node& x, const Node& mask, const Scalar& value, const Site& site = {});

/// `x` where `condition` is not zero, and `value` elsewhere. The two broadcast.
Node where_const_op(const Node& condition, const Node& x, const Scalar& value, const Site& site = {});

/// In float32: `start`, `start + step`, and so on, short of `end`.
Node arange_op(double start, double end, double step = 1, const Site& site = {});

/// Copies of `x` side by side: `counts` of them along its last axes. More counts than axes add leading axes.
Node tile_op(const Node& x, const Shape& counts, const Site& site = {});
inline Node repeat_op(const Node& x, const Shape& counts, const Site& site = {}) { return tile_op(x, counts, site); }

/// Moves elements along each of `axes` by its shift, wrapping around. With no axes, it rolls the flattened tensor.
Node roll_op(const Node& x, const Shape& shifts, const Shape& axes = {}, const Site& site = {});

Node reshape_to_op(const Node& x, const Node& like, const Site& site = {});

/// Replaces the last two axes by one: row by row, the elements whose column is at most their row plus `offset`.
Node tril_lookup_op(const Node& x, int64_t offset = 0, const Site& site = {});

}  // namespace hetu
