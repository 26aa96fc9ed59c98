// Operators that take ids. Ids may have any dtype; floats are truncated.
#pragma once

#include "hetu/graph/node.h"

namespace hetu {

/// The rows of `table` at `ids`. An id out of range refuses the run. The table's gradient is row-sparse.
Node embedding_lookup_op(const Node& table, const Node& ids, const Site& site = {});

/// That gradient, which is fetched as IndexedSlices.
Node embedding_lookup_gradient_op(const Node& gradient, const Node& ids, const Shape& table_shape,
                                  const Site& site = {});

/// Appends an axis of `classes`. An id out of range gives zeros.
Node one_hot_op(const Node& ids, int64_t classes, const Site& site = {});

}  // namespace hetu
