#pragma once

#include "hetu/runtime/checkpoints.h"
#include "io/stored_tensor.h"
#include "runtime/variable_store.h"

namespace hetu {

/// For a model that has gained, lost or resized variables since it saved `tensors`: removes those that it cannot take,
/// with their optimizers' state, and names them.
IncompatibleKeys drop_unfitting_variables(const VariableStore& store, StoredTensors& tensors);

}  // namespace hetu
