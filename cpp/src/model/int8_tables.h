#pragma once

#include <functional>

#include "io/stored_tensor.h"
#include "model/graph_records.h"

namespace hetu {

/// A matrix of floats as rows of int8, which are converted as they are read.
StoredTensor in_int8(StoredTensor matrix);

/// Gives rows of int8 to the `chosen` matrices that only lookups and bags read, and has those read them so. The records
/// must be tied to `tensors`.
void narrow_tables(RecordedGraph& graph, StoredTensors& tensors, const std::function<bool(const Node&)>& chosen);

}  // namespace hetu
