// What the writer and the reader of model files agree on.
#pragma once

#include "runtime/variable_store.h"

namespace hetu {

inline constexpr std::string_view kModelFormat = "hetu-model";
inline constexpr std::string_view kModelVersion = "2";

/// The graph's JSON is a tensor of bytes, so that the checksum covers it.
inline constexpr std::string_view kGraphTensor = "hetu/graph";

/// The seed, the random step and the loss scale belong to no node.
inline bool belongs_to_executor(const VariableStore::Record& record) { return record.key.node < 0; }

}  // namespace hetu
