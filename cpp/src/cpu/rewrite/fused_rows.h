// What `fuse_rows` emits, for the CPU alone.
#pragma once

#include "graph/axis_labels.h"

namespace hetu {

/// A `kCsrMatmul`, then a ReLU.
extern const Primitive kCsrMatmulRelu;

/// (ids, rows as [outer, inner, width], numbers) into states. For each distinct id it runs its instruction's program,
/// whose inputs are the sum of that id's rows, its row of each state, and the numbers. The outputs replace those rows.
extern const Primitive kUpdateRows;

}  // namespace hetu
