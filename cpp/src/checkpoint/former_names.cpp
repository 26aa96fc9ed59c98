#include "checkpoint/former_names.h"

#include <algorithm>

#include "ops/variable.h"

namespace hetu {

using Record = VariableStore::Record;

std::vector<Record> former_records(const VariableStore& store) {
  std::vector<Record> records = store.records();
  std::map<int64_t, Record*> variables;
  std::map<std::string, int64_t> namesakes;
  bool differs = false;
  for (Record& record : records) {
    if (record.key.slot < 0 || record.stem.empty()) continue;
    const Node owner = store.owner(record.key);
    if (!is_variable(owner.data())) continue;
    const std::string& former = owner.data().former_name;
    differs |= !former.empty() && former != record.stem;
    if (!former.empty()) record.stem = former;
    ++namesakes[record.stem];
    variables[owner.id()] = &record;
  }
  if (!differs) return {};

  std::map<int64_t, size_t> lengths;  // of today's names
  std::map<std::string, int64_t> suffixes;
  for (const auto& [id, record] : variables) {
    lengths[id] = record->name.size();
    record->name = record->stem;
    while (namesakes[record->stem] > 1 && namesakes.contains(record->name))
      record->name = message("{}.{}", record->stem, suffixes[record->stem]++);
  }
  // Other state is named after its variable.
  for (Record& record : records) {
    if (record.key.slot < 0 || record.stem.empty() || variables.contains(record.key.node)) continue;
    const NodeData* variable = store.owner(record.key).data().states[static_cast<size_t>(record.key.slot)].variable;
    if (variable == nullptr || !variables.contains(variable->id)) continue;
    const size_t start = record.role == StateSpec::Role::Internal ? kInternalPrefix.size() : 0;
    for (std::string* name : {&record.name, &record.stem})
      name->replace(start, lengths[variable->id], variables[variable->id]->name);
  }
  return records;
}

void migrate_names(const VariableStore& store, StoredTensors& tensors) {
  const auto is_found = [&](const Record& record) {
    return record.role == StateSpec::Role::Internal || tensors.contains(record.name);
  };
  const std::vector<Record> records = store.records();
  if (std::ranges::all_of(records, is_found)) return;
  const std::vector<Record> former = former_records(store);
  if (former.empty() || !std::ranges::all_of(former, is_found)) return;
  StoredTensors renamed;
  for (size_t i = 0; i < records.size(); ++i) {
    if (auto entry = tensors.extract(former[i].name)) renamed.try_emplace(records[i].name, std::move(entry.mapped()));
  }
  tensors.merge(renamed);
}

}  // namespace hetu
