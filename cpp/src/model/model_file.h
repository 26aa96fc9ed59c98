// What the writer and the reader of model files agree on.
#pragma once

#include "hetu/runtime/model.h"
#include "io/stored_tensor.h"
#include "model/graph_records.h"
#include "runtime/variable_store.h"

namespace hetu {

inline constexpr std::string_view kModelFormat = "hetu-model";
inline constexpr std::string_view kModelVersion = "2";

/// The graph's JSON is a tensor of bytes, so that the checksum covers it.
inline constexpr std::string_view kGraphTensor = "hetu/graph";

/// The metadata's key for the store's `checkpoint_id`.
inline constexpr std::string_view kCheckpointNote = "checkpoint";

/// The seed, the random step and the loss scale belong to no node.
inline bool belongs_to_executor(const VariableStore::Record& record) { return record.key.node < 0; }

/// Ties the records to the store's state, and returns its tensors, which may be the store's own. Hold its lock.
StoredTensors attach_state(RecordedGraph& graph, VariableStore& store);

/// The tensors become the model's state. Errors name `source`.
Model assemble_model(const GraphRecords& records, StateDict tensors, const std::string& source,
                     const ExecutorOptions& options, const Substitutes& substitutes = {});

}  // namespace hetu
