// Picking elements along an axis by index, and adding them back. Both are made of the row primitives.
#pragma once

#include "primitives/primitives.h"

namespace hetu {

/// As `kCheckIds`, with an error that speaks of an axis. Both turn the id "ignored" into -1 if "ignores" is set.
extern const Primitive kCheckIndices;

/// Likewise, for numbers that have no limit but that of their dtype.
extern const Primitive kCheckNaturals;

/// Indices [outer, count, inner] to their places in a row-major tensor [outer, "extent", inner]. -1 stays.
extern const Primitive kElementIds;

extern const Primitive kIota;  ///< No input, to int64.

/// 0, 1, ..., `count` - 1.
Value iota(Graph& graph, int64_t count, DType dtype = DType::Int64);

/// `indices` of any dtype as int64. One outside 0 to `extent` - 1 refuses the run, unless it is `ignored`: that
/// becomes -1, which gathers zero and scatters nothing.
Value checked_indices(Value indices, int64_t extent, std::optional<int64_t> ignored = {});

/// Likewise, for indices of which a negative one counts from the end.
Value positions(Value indices, Size extent);

/// The lines of `x` along `axis` that the checked `ids`, a vector, name.
Value take(Value x, int axis, Value ids);

/// `x` of any dtype as int64. An element that is negative, or a float too large to be exact, refuses the run.
Value checked_naturals(Value x);

/// `shape` as [outer, extent of `axis`, inner].
Shape lines_along(const Shape& shape, int axis);

/// result[i, j, k] = x[i, indices[i, j, k], k] for axis 1. The indices are checked already, have the rank of `x`, and
/// are no larger than it on the other axes. Any dtype.
Value gather_along(Value x, int axis, Value indices);

/// The adjoint: zeros of `shape`, plus each of `values` where its index points, summed in a fixed order.
Value scatter_along(const Shape& shape, int axis, Value indices, Value values);

/// Emits `kScatterRows`.
Value scatter_rows(Value ids, Value rows, const Shape& table);

/// From here on a float may be the rounding of another id.
int64_t exact_ids(DType dtype);

/// The check that `primitive`, which is `kCheckIds` or one of its kin above, makes.
Value check_range(const Primitive& primitive, Value ids, int64_t extent, std::optional<int64_t> ignored);

}  // namespace hetu
