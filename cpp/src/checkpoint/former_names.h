// Files of older releases name some parameters of `hetu.nn` otherwise, such as those of layers in a list.
#pragma once

#include <functional>

#include "io/stored_tensor.h"
#include "runtime/variable_store.h"

namespace hetu {

/// The store's records, under the names that they had then. Empty if no name differs.
std::vector<VariableStore::Record> former_records(const VariableStore& store);

/// Gives the entries today's names, if only the former ones find all weights and statistics there.
void migrate_names(const VariableStore& store, StoredTensors& tensors);

}  // namespace hetu
