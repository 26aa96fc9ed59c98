// A file holds the state of a per-rank variable once for each replica, under names like "expert.rank1of4".
#pragma once

#include "checkpoint/held_state.h"
#include "io/stored_tensor.h"

namespace hetu {

/// What this replica calls `record` in a file, where a common one would be `name`.
std::string own_name(const VariableStore& store, const VariableStore::Record& record, const std::string& name);

/// `records`, with each per-rank one replaced by one for every replica, which only that replica holds.
NamedRecords for_every_replica(const VariableStore& store, const NamedRecords& records);

/// Gives this replica's entries the names of their records, and drops the other replicas'.
void keep_own_entries(const VariableStore& store, StoredTensors& tensors);

/// Throws if, after that, a record is there only for replicas other than this job's.
void refuse_other_replicas(const VariableStore& store, const StoredTensors& tensors, std::string_view source);

}  // namespace hetu
