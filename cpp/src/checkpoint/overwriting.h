// Ranks whose executors know of no job, as with collectives by hand, may each hold another part of a model.
#pragma once

#include "hetu/runtime/files.h"
#include "runtime/variable_store.h"

namespace hetu {

/// As for a `State`. The caller has locked the store.
void refuse_overwriting(const VariableStore& store, const std::filesystem::path& path);

}  // namespace hetu
