#include "checkpoint/per_rank_names.h"

namespace hetu {
namespace {

std::string name_on_replica(const Workers& workers, const std::string& name, int replica) {
  return message("{}.rank{}of{}", name, replica, workers.replica_count());
}

}  // namespace

std::string own_name(const VariableStore& store, const VariableStore::Record& record, const std::string& name) {
  if (!store.replicas.is_per_rank(record.key)) return name;
  return name_on_replica(store.job.topology->workers, name, store.job.topology->workers.replica());
}

NamedRecords for_every_replica(const VariableStore& store, const NamedRecords& records) {
  NamedRecords all;
  for (const auto& [name, record] : records) {
    if (!store.replicas.is_per_rank(record.key)) {
      all[name] = record;
      continue;
    }
    const Workers& workers = store.job.topology->workers;
    for (int replica = 0; replica < workers.replica_count(); ++replica) {
      VariableStore::Record& own = all[name_on_replica(workers, name, replica)] = record;
      ProcessGroup ranks = own.sharding.mesh.ranks();
      std::erase_if(ranks, [&](int rank) { return workers.replica_of(rank) != replica; });
      own.sharding.mesh = Mesh(ranks);
    }
  }
  return all;
}

void keep_own_entries(const VariableStore& store, StoredTensors& tensors) {
  for (const VariableStore::Record& record : store.records()) {
    if (!store.replicas.is_per_rank(record.key)) continue;
    const Workers& workers = store.job.topology->workers;
    for (int replica = 0; replica < workers.replica_count(); ++replica) {
      const auto entry = tensors.extract(name_on_replica(workers, record.name, replica));
      if (entry && replica == workers.replica()) tensors.insert_or_assign(record.name, std::move(entry.mapped()));
    }
  }
}

void refuse_other_replicas(const VariableStore& store, const StoredTensors& tensors, std::string_view source) {
  for (const VariableStore::Record& record : store.records()) {
    const std::string prefix = record.name + ".rank0of";
    const auto next = tensors.lower_bound(prefix);
    if (tensors.contains(record.name) || next == tensors.end() || !next->first.starts_with(prefix)) continue;
    fail(ErrorKind::Value,
         "{}: each of {} replicas saved its own \"{}\". Load it on as many, with that variable in per_rank", source,
         next->first.substr(prefix.size()), record.name);
  }
}

}  // namespace hetu
