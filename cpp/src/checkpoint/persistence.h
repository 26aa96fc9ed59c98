// A store's state in and out, as the Executor's methods of these names describe it. Each load checks all that it
// is given before it changes anything.
#pragma once

#include "hetu/runtime/checkpoints.h"
#include "hetu/runtime/executor.h"
#include "runtime/variable_store.h"

namespace hetu {

StateDict read_state_dict(VariableStore& store);
IncompatibleKeys write_state_dict(VariableStore& store, const StateDict& values, bool strict);
IncompatibleKeys write_state_dict(VariableStore& store, const std::filesystem::path& path, bool strict);

void save_checkpoint(VariableStore& store, const std::filesystem::path& path, const SaveOptions& options = {});
Metadata load_checkpoint(VariableStore& store, const std::filesystem::path& path);

void save_folder(VariableStore& store, const std::filesystem::path& folder);
void load_folder(VariableStore& store, const std::filesystem::path& folder);

}  // namespace hetu
