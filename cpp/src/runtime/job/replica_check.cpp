#include "runtime/job/replica_check.h"

#include <algorithm>
#include <sstream>

#include "backend/meeting.h"
#include "core/dry_run.h"
#include "io/checksum.h"
#include "ops/variable.h"
#include "runtime/servers/served_variables.h"
#include "runtime/variable_store.h"

namespace hetu {
namespace {

uint64_t checksum_of(const VariableStore::Record& record) {
  const Tensor host = record.tensor.to(cpu());
  return Checksum().add(record.name.data(), record.name.size()).add(host.data(), host.bytes()).value;
}

/// Whether it is equal on all replicas: a weight, an optimizer's state, the loss scale or the seed. Each rank has
/// Autoflex scales of its own, and may have drawn random values more often.
bool is_common(const VariableStore::Record& record) {
  if (record.role == StateSpec::Role::Internal) return record.key.slot >= 0 && record.key != kRandomStepKey;
  return record.role == StateSpec::Role::Trainable;
}

/// Each worker's list, through MPI or else the servers.
std::vector<std::vector<int64_t>> lists_of_all(const Job& job, const std::vector<int64_t>& own) {
  std::vector<std::vector<int64_t>> lists;
  if (job.divided()) {
    for (const Tensor& theirs : Communicator::world().all_gather_each(Tensor::from(own, {std::ssize(own)})))
      lists.emplace_back(theirs.values<int64_t>().begin(), theirs.values<int64_t>().end());
    return lists;
  }
  // The servers take a short text from each worker at a time, and an empty one means that it has finished.
  constexpr size_t kPortion = 2000;
  std::map<size_t, std::vector<int64_t>> by_worker;
  for (size_t sent = 0, more = 1; more > 0; sent += kPortion) {
    std::string text = " ";
    for (size_t i = sent; i < std::min(own.size(), sent + kPortion); ++i) text += message("{} ", own[i]);
    const std::vector<std::string> texts = job.servers->client().all_gather(text);
    more = 0;
    for (size_t worker = 0; worker < texts.size(); ++worker) {
      if (texts[worker].empty()) continue;
      std::vector<int64_t>& list = by_worker[worker];
      std::istringstream words(texts[worker]);
      for (int64_t number = 0; words >> number;) list.push_back(number);
      more += list.size() == sent + kPortion ? 1 : 0;
    }
  }
  for (auto& [worker, list] : by_worker) lists.push_back(std::move(list));
  return lists;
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
  if (is_dry_run()) return;
  // Placed replicas have been made equal.
  const Job& job = store_.job;
  if (job.divided() ? job.topology->places_workers() : !job.servers || job.topology->workers.size() == 1) return;
  std::vector<StateKey> keys;
  std::vector<int64_t> checksums;
  for (const VariableStore::Record& record : store_.records()) {
    if (record.role != StateSpec::Role::Frozen || !record.tensor.defined() || is_per_rank(record.key)) continue;
    keys.push_back(record.key);
    checksums.push_back(static_cast<int64_t>(checksum_of(record)));
  }
  std::map<int64_t, size_t> holders;
  const std::vector<std::vector<int64_t>> lists = lists_of_all(job, checksums);
  for (const std::vector<int64_t>& list : lists) {
    for (const int64_t checksum : list) ++holders[checksum];
  }
  for (size_t i = 0; i < keys.size(); ++i) {
    if (holders[checksums[i]] < lists.size()) divided_data_.insert(keys[i]);
  }
}

void ReplicaCheck::compare_constants(const std::vector<Node>& nodes) const {
  const Job& job = store_.job;
  if (!job.options.parallel || !job.divided() || is_dry_run()) return;
  std::vector<const NodeData*> constants;
  std::vector<int64_t> own;
  for (const Node& node : nodes) {
    if (!is_constant(node.data())) continue;
    constants.push_back(&node.data());
    Checksum sum;
    if (const auto& value = node.data().states.front().value; value.defined()) {
      value.read([&](const Tensor& tensor) {
        const Tensor host = tensor.to(cpu());
        sum.add(host.data(), host.bytes());
      });
    }
    own.push_back(static_cast<int64_t>(sum.value));
  }
  for (const std::vector<int64_t>& theirs : lists_of_all(job, own)) {
    if (const auto place = std::ranges::mismatch(own, theirs).in1; place != own.end()) {
      fail(ErrorKind::Value, "{}: the workers have different values of this constant. Seed whatever draws it",
           *constants[static_cast<size_t>(place - own.begin())]);
    }
  }
}

void ReplicaCheck::before_load() {
  if (store_.job.divided() && store_.job.options.parallel) pending_ = true;
}

void ReplicaCheck::before_write(StateKey key, Watch watch) {
  const Job& job = store_.job;
  if (job.divided() && job.options.parallel && watch == Watch::AlsoFrozen) {
    const std::scoped_lock lock(mutex_);
    checksums_.try_emplace(key);
    pending_ = true;
  }
  // HetPipe's replicas differ between their visits to the servers.
  if (!job.divided() || job.topology->workers.replica_count() == 1 || job.options.pipeline == Pipeline::HetPipe) return;
  const std::optional<VariableStore::Record> record = store_.record(key);
  if (!record || !record->tensor.defined() || is_divided_data(key) || is_per_rank(key)) return;
  const bool frozen = record->role == StateSpec::Role::Frozen && watch == Watch::AlsoFrozen;
  if (!frozen && !is_common(*record)) return;
  const std::scoped_lock lock(mutex_);
  if (!checksums_.contains(key)) checksums_[key] = checksum_of(*record);
  pending_ = true;
}

void ReplicaCheck::forget() {
  const std::scoped_lock lock(mutex_);
  checksums_.clear();
  pending_ = false;
}

void ReplicaCheck::compare_copies() {
  const Job& job = store_.job;
  const auto digest = [](const std::string& name) {
    return static_cast<int64_t>(Checksum().add(name.data(), name.size()).value);
  };
  std::vector<int64_t> own;  // for each shard: its name's digest, the first rank that has it, and its checksum
  for (const auto& [key, unused] : checksums_) {
    const std::optional<VariableStore::Record> record = store_.record(key);
    if (!record || !record->tensor.defined()) continue;
    if (record->role == StateSpec::Role::Internal && !is_common(*record)) continue;
    const Sharding& sharding = record->sharding;
    const int first =
        sharding.everywhere() ? 0 : sharding.copies_of(sharding.mesh.place_of(job.topology->workers.rank())).front();
    own.insert(own.end(), {digest(record->name), first, static_cast<int64_t>(checksum_of(*record))});
  }
  std::map<std::pair<int64_t, int64_t>, int64_t> shards;
  for (const std::vector<int64_t>& list : lists_of_all(job, own)) {
    for (size_t i = 0; i < list.size(); i += 3) {
      if (shards.try_emplace({list[i], list[i + 1]}, list[i + 2]).first->second == list[i + 2]) continue;
      for (const VariableStore::Record& record : store_.records()) {
        require_value(digest(record.name) != list[i],
                      "the workers have loaded different values of \"{}\". All must load the same", record.name);
      }
    }
  }
  forget();
}

void ReplicaCheck::compare() {
  if (store_.job.options.parallel) return compare_copies();
  bool changed = false;
  uint64_t digest = 0;
  std::unique_lock lock(mutex_);
  for (const auto& [key, before] : checksums_) {
    const VariableStore::Record record = store_.record(key).value_or(VariableStore::Record{});
    const uint64_t now = checksum_of(record);
    changed |= now != before;
    // Each replica may keep values of its own in a frozen variable.
    if (now != before && is_common(record)) digest += now;
  }
  lock.unlock();
  // A replica that has changed nothing goes on to the step's collective, which the ranks then disagree about.
  if (changed) {
    const Workers& workers = store_.job.topology->workers;
    meet(Communicator::group(workers.peers(workers.rank())),
         message("a check of the weights and the optimizer's state that it has loaded or assigned (digest {}; every "
                 "replica must load or assign the same before training goes on)",
                 digest >> 40));
  }
  forget();
}

}  // namespace hetu
