#include "checkpoint/new_variables.h"

#include "checkpoint/tables/keyed_table.h"

namespace hetu {

IncompatibleKeys drop_unfitting_variables(const VariableStore& store, StoredTensors& tensors) {
  IncompatibleKeys keys;
  std::set<std::string> wanted;
  std::set<int64_t> fresh;
  const std::vector<VariableStore::Record> records = store.records();
  for (const VariableStore::Record& record : records) {
    if (record.role == StateSpec::Role::Internal) continue;
    const auto saved = tensors.find(record.name);
    bool fits = saved != tensors.end() && is_keyed(record) == tensors.contains(keys_of_table(record.name));
    if (fits && record.whole) {
      const TensorType& type = saved->second.type();
      fits =
          (is_keyed(record) && !type.shape.empty() ? with_rows(type, kDynamicRows) : type).shape == record.whole->shape;
    }
    if (fits) {
      wanted.insert({record.name, keys_of_table(record.name)});
      continue;
    }
    keys.missing.push_back(record.name);
    fresh.insert(record.key.node);
  }
  std::erase_if(tensors, [&](const auto& item) {
    const bool is_unexpected = !item.first.starts_with(kInternalPrefix) && !wanted.contains(item.first);
    if (is_unexpected) keys.unexpected.push_back(item.first);
    return is_unexpected;
  });
  for (const VariableStore::Record& record : records) {
    if (record.key.node < 0 || record.key.slot < 0) continue;
    const NodeData* variable = store.owner(record.key).data().states[static_cast<size_t>(record.key.slot)].variable;
    if (variable != nullptr && fresh.contains(variable->id)) tensors.erase(record.name);
  }
  return keys;
}

}  // namespace hetu
