// Fits a checkpoint's optimizer state to a program that accumulates otherwise, or has frozen or unfrozen variables.
#pragma once

#include "io/stored_tensor.h"
#include "runtime/variable_store.h"

namespace hetu {

/// Adds the entries that start afresh, and removes those that have lost their use. What another optimizer saved stays,
/// for the load to refuse. Returns whether the gradients of an unfinished step are dropped. `source` begins its errors.
/// With `restarts_adam`, an Adam that has gained variables starts afresh, where it would otherwise throw.
bool adapt_to_settings(const VariableStore& store, StoredTensors& tensors, std::string_view source, bool restarts_adam);

}  // namespace hetu
