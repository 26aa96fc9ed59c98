#include "checkpoint/held_state.h"

#include <algorithm>

#include "backend/meeting.h"
#include "checkpoint/per_rank_names.h"
#include "hetu/core/timeout.h"
#include "io/checksum.h"
#include "runtime/job/resharding.h"
#include "runtime/servers/served_variables.h"

namespace hetu {
namespace {

using Record = VariableStore::Record;

int own_place(const VariableStore& store, const Record& record) {
  return record.sharding.mesh.place_of(store.job.topology->workers.rank());
}

}  // namespace

bool is_divided(const VariableStore& store, const Record& record) {
  const auto communicator = store.communicator();
  if (record.remote || record.sharding.everywhere() || !communicator) return false;
  return record.sharding.mesh.size() < communicator->size() || !record.sharding.splits.empty();
}

bool is_elsewhere(const VariableStore& store, const Record& record) {
  return !record.remote && !record.sharding.everywhere() && own_place(store, record) < 0;
}

std::optional<Holding> holding_of(const VariableStore& store, const Record& record, const Peers& peers) {
  if (record.remote) {
    const TensorType& type = record.remote->type;
    if (has_dynamic_rows(type)) return std::nullopt;
    return Holding{type,
                   Box::whole(type.shape).share(peers.rank(), peers.size()),
                   {},
                   std::bind_front(&RemoteTensor::read, record.remote)};
  }
  if (!record.tensor.defined() || is_elsewhere(store, record)) return std::nullopt;
  if (record.sharding.splits.empty() || !record.whole)
    return Holding{record.tensor.type(), Box::whole(record.tensor.shape()), record.tensor};
  const Sharding boxes = record.sharding.enclosing_boxes();
  return Holding{*record.whole, boxes.box_at(own_place(store, record), record.whole->shape),
                 boxes == record.sharding ? record.tensor : Tensor()};
}

std::optional<Holding> holding_to_save(const VariableStore& store, const Record& record, const Peers& peers) {
  std::optional<Holding> holding = holding_of(store, record, peers);
  if (!holding || holding->fetch || holding->tensor.defined()) return holding;
  const Sharding boxes = record.sharding.in_boxes(holding->whole.shape);
  const Node owner = store.owner(record.key);
  holding->box = boxes.box_at(own_place(store, record), holding->whole.shape);
  holding->tensor = reshard(record.tensor, holding->whole, record.sharding, boxes, store.job.topology->workers,
                            {&owner.data(), record.tensor.device()});
  return holding;
}

Tensor own_part(const VariableStore& store, const Record& record, const Tensor& box) {
  Sharding within = record.sharding;
  for (const Split& split : record.sharding.enclosing_boxes().splits) within = within.without(split);
  return within.splits.empty() ? box : shard_of(box, within, own_place(store, record));
}

NamedRecords all_records(const VariableStore& store) {
  NamedRecords records;
  for (const Record& record : store.records()) records[record.name] = record;
  return records;
}

bool any_divided(const VariableStore& store, const NamedRecords& records) {
  return std::ranges::any_of(records, [&](const auto& item) { return is_divided(store, item.second); });
}

Peers peers_for(const VariableStore& store, const NamedRecords& records, std::string_view purpose) {
  return store.servers() != nullptr || any_divided(store, records) ? Peers(store, purpose) : Peers();
}

Peers peers_present(const VariableStore& store, std::string_view purpose, const std::string& subject) {
  const auto needs_others = [&](const Record& record) {
    return is_divided(store, record) || store.replicas.is_divided_data(record.key) ||
           store.replicas.is_per_rank(record.key);
  };
  if (!store.communicator() || store.servers() != nullptr || std::ranges::any_of(store.records(), needs_others))
    return {store, purpose};
  const std::string own = message("{} {}", purpose, Checksum().add(subject.data(), subject.size()).value);
  const RollCall call = roll_call(own, job_timeout() / 2);
  return call.all_came && std::ranges::count(call.texts, own) == std::ssize(call.texts) ? Peers(store, purpose)
                                                                                        : Peers();
}

uint64_t digest_of_held(const NamedRecords& records) {
  Checksum sum;
  for (const auto& [name, record] : records) {
    sum.add(name.c_str(), name.size() + 1);
    if (record.tensor.defined()) sum.add(record.tensor.to(cpu()).data(), record.tensor.bytes());
  }
  return sum.value;
}

void settle(const VariableStore& store) {
  if (store.servers() != nullptr) store.servers()->settle();
}

void visit_whole(const VariableStore& store, const NamedRecords& records, const Peers& peers,
                 const std::function<void(const std::string&, const Holding&)>& visit) {
  Holdings divided;
  for (const auto& [name, record] : records) {
    const std::optional<Holding> holding = holding_to_save(store, record, Peers());
    if (!holding) continue;
    if (is_divided(store, record)) divided[name] = *holding;
    else visit(name, *holding);
  }
  const ShardIndex index = ShardIndex::merge(peers.gather([&] { return ShardIndex::describe(divided); }));
  for (const auto& [name, entry] : index.entries) {
    const Holding whole{entry.type, Box::whole(entry.type.shape), Tensor::empty(entry.type.shape, entry.type.dtype)};
    for (const ShardIndex::Piece& piece : entry.tiling()) {
      const Tensor values = piece.holder == peers.rank() ? divided.at(name).tensor.to(cpu())
                                                         : Tensor::empty(piece.box.size, entry.type.dtype);
      peers.broadcast(values, piece.holder);
      copy_overlap(values, piece.box, whole.tensor, whole.box);
    }
    visit(name, whole);
  }
}

void visit_own_replica(const VariableStore& store, const NamedRecords& records, std::string_view purpose,
                       const std::function<void(const std::string&, const Holding&)>& visit) {
  // Any worker can read the servers by itself.
  if (!any_divided(store, records)) return visit_whole(store, records, Peers(), visit);
  std::map<std::string, std::string> wanted;
  for (const auto& [name, record] : records) wanted[own_name(store, record, name)] = name;
  visit_whole(store, for_every_replica(store, records), Peers(store, purpose),
              [&](const std::string& name, const Holding& holding) {
    if (wanted.contains(name)) visit(wanted.at(name), holding);
  });
}

}  // namespace hetu
