// What `fuse_rows` emits, for the CPU alone.
#pragma once

#include "graph/axis_labels.h"

namespace hetu {

/// A `kCsrMatmul`, then a ReLU.
extern const Primitive kCsrMatmulRelu;

/// (matrix, ids, matrix, ids) to the dot product of each two rows that those pick, or 0 where one is no row.
extern const Primitive kDotRows;

/// (offsets, padding) of a `kAssignBags` with "ids" ids, to the int32 place where each bag starts and the last one
/// ends.
extern const Primitive kBagStarts;

// The next three have the attributes of `kCheckIds`, and check their int64 ids or indices themselves.

/// (table, ids, starts, perhaps weights) to the sum of each bag's rows. The table may be in half precision.
extern const Primitive kSumBags;

/// (x as [outer, "rows", inner], indices [outer, count, inner]) to what they pick. "ignored" is not in range.
extern const Primitive kGatherAlong;

/// Its adjoint, of (indices, terms).
extern const Primitive kScatterAlong;

/// Up to so many float32 terms in a row drift by about 1e-4 at most. `kScatterAlong` adds more in scratch memory, which
/// is a multiple of its result.
inline constexpr int64_t kMostFloatTerms = 8192;

}  // namespace hetu
