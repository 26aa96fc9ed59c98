#include "runtime/job/replica_check.h"

#include <algorithm>

#include "backend/meeting.h"
#include "io/checksum.h"
#include "runtime/variable_store.h"

namespace hetu {
namespace {

uint64_t checksum_of(const VariableStore::Record& record) {
  const Tensor host = record.tensor.to(cpu());
  return Checksum().add(record.name.data(), record.name.size()).add(host.data(), host.bytes()).value;
}

}  // namespace

bool ReplicaCheck::is_per_rank(StateKey key) const {
  const Node owner = store_.owner(key);
  if (!store_.job.topology || !owner.defined()) return false;
  // An optimizer's slots and a norm's statistics go with their variable.
  const NodeData* variable = owner.data().states[static_cast<size_t>(key.slot)].variable;
  return store_.job.topology->is_per_rank(variable != nullptr ? *variable : owner.data());
}

void ReplicaCheck::find_divided_data() {
  // Placed replicas have been made equal.
  if (!store_.job.divided() || store_.job.topology->workers.placed()) return;
  std::vector<StateKey> keys;
  std::vector<int64_t> checksums;
  for (const VariableStore::Record& record : store_.records()) {
    if (record.role != StateSpec::Role::Frozen || !record.tensor.defined() || is_per_rank(record.key)) continue;
    keys.push_back(record.key);
    checksums.push_back(static_cast<int64_t>(checksum_of(record)));
  }
  std::map<int64_t, int> holders;
  const Communicator world = Communicator::world();
  for (const Tensor& theirs : world.all_gather_each(Tensor::from(checksums, {std::ssize(checksums)}))) {
    for (const int64_t checksum : theirs.values<int64_t>()) ++holders[checksum];
  }
  for (size_t i = 0; i < keys.size(); ++i) {
    if (holders[checksums[i]] < world.size()) divided_data_.insert(keys[i]);
  }
}

void ReplicaCheck::before_write(StateKey key, Watch watch) {
  const Job& job = store_.job;
  // HetPipe's replicas differ between their visits to the servers.
  if (!job.divided() || job.topology->workers.replica_count() == 1 || job.options.pipeline == Pipeline::HetPipe) return;
  const std::optional<VariableStore::Record> record = store_.record(key);
  if (!record || !record->tensor.defined() || is_divided_data(key) || is_per_rank(key)) return;
  const bool frozen = record->role == StateSpec::Role::Frozen && watch == Watch::AlsoFrozen;
  if (!frozen && record->role != StateSpec::Role::Trainable) return;
  const std::scoped_lock lock(mutex_);
  if (!checksums_.contains(key)) checksums_[key] = checksum_of(*record);
  pending_ = true;
}

void ReplicaCheck::forget() {
  const std::scoped_lock lock(mutex_);
  checksums_.clear();
  pending_ = false;
}

void ReplicaCheck::compare() {
  bool changed = false;
  uint64_t digest = 0;
  std::unique_lock lock(mutex_);
  for (const auto& [key, before] : checksums_) {
    const VariableStore::Record record = store_.record(key).value_or(VariableStore::Record{});
    const uint64_t now = checksum_of(record);
    changed |= now != before;
    // Each replica may keep values of its own in a frozen variable.
    if (now != before && record.role == StateSpec::Role::Trainable) digest += now;
  }
  lock.unlock();
  // A replica that has changed nothing goes on to the step's collective, which the ranks then disagree about.
  if (changed) {
    const Workers& workers = store_.job.topology->workers;
    meet(Communicator::group(workers.peers(workers.rank())),
         message("a check of the weights that it has loaded or assigned (digest {}; every replica must load or assign "
                 "the same before training goes on)",
                 digest >> 40));
  }
  forget();
}

}  // namespace hetu
