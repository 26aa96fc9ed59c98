// A store's state as one worker of a job has it: whole, in part, not at all, or on the servers.
#pragma once

#include <optional>

#include "checkpoint/peers.h"
#include "checkpoint/shard_index.h"
#include "runtime/servers/remote_tensor.h"
#include "runtime/variable_store.h"

namespace hetu {

using NamedRecords = std::map<std::string, VariableStore::Record>;

NamedRecords all_records(const VariableStore& store);

/// Whether some worker lacks some of it, though no server holds it.
bool is_divided(const VariableStore& store, const VariableStore::Record& record);

/// Whether only other workers hold it.
bool is_elsewhere(const VariableStore& store, const VariableStore::Record& record);

/// None if it is elsewhere, a dynamic table's, or its type is still unknown. Of what the servers hold, each peer
/// answers for a share of the rows. A shard that is no box, as of a packed projection, has the box around it and no
/// tensor.
std::optional<Holding> holding_of(const VariableStore& store, const VariableStore::Record& record, const Peers& peers);

/// Likewise, but all that hold such shards trade them for boxes.
std::optional<Holding> holding_to_save(const VariableStore& store, const VariableStore::Record& record,
                                       const Peers& peers);

/// This worker's shard, from the values of the box that `holding_of` gives.
Tensor own_part(const VariableStore& store, const VariableStore::Record& record, const Tensor& box);

/// Whether some worker lacks some of these, so that all must take part in reading them. All workers get one answer.
bool any_divided(const VariableStore& store, const NamedRecords& records);

/// This worker alone if each has all of `records`, since programs then often save or load on one rank only.
Peers peers_for(const VariableStore& store, const NamedRecords& records, std::string_view purpose);

/// For a checkpoint: all workers, unless they are plain replicas and not all come with the same `purpose` and
/// `subject`.
Peers peers_present(const VariableStore& store, std::string_view purpose, const std::string& subject = "");

/// Of the names, and of what this worker holds of their values.
uint64_t digest_of_held(const NamedRecords& records);

/// Makes the servers' tensors hold all of this worker's updates.
void settle(const VariableStore& store);

/// Visits the whole of each tensor, one at a time, under the names of `records`. If they are divided, all peers must.
void visit_whole(const VariableStore& store, const NamedRecords& records, const Peers& peers,
                 const std::function<void(const std::string&, const Holding&)>& visit);

/// As `visit_whole` for a store's own records, where this replica's per-rank values are the ones that are wanted.
void visit_own_replica(const VariableStore& store, const NamedRecords& records, std::string_view purpose,
                       const std::function<void(const std::string&, const Holding&)>& visit);

}  // namespace hetu
