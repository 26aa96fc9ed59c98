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

class Changes;

/// With `changes`, deltas can follow it, and it is one itself if they count from the checkpoint `previous`.
void save_checkpoint(VariableStore& store, const std::filesystem::path& path, const SaveOptions& options = {},
                     Changes* changes = nullptr, const std::filesystem::path& previous = {});
/// With `unfitting` it is a warm start, whose result goes there.
Metadata load_checkpoint(VariableStore& store, const std::filesystem::path& path,
                         IncompatibleKeys* unfitting = nullptr);

void save_folder(VariableStore& store, const std::filesystem::path& folder);
void load_folder(VariableStore& store, const std::filesystem::path& folder);

}  // namespace hetu
