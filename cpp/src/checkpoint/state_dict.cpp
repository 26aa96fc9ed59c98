// The variables and statistics of a store, by name.
#include "checkpoint/former_names.h"
#include "checkpoint/per_rank_names.h"
#include "checkpoint/persistence.h"
#include "checkpoint/restoration.h"
#include "checkpoint/weight_files.h"
#include "runtime/namesakes.h"

namespace hetu {
namespace {

NamedRecords model_records(const VariableStore& store) {
  NamedRecords records;
  for (const VariableStore::Record& record : store.records()) {
    if (record.role != StateSpec::Role::Internal) records[record.name] = record;
  }
  return records;
}

std::string some_of(const std::vector<std::string>& names) {
  constexpr size_t kShown = 5;
  const std::vector shown(names.begin(), names.begin() + static_cast<int64_t>(std::min(kShown, names.size())));
  const std::string list = comma_separated(shown, [](const std::string& name) { return message("\"{}\"", name); });
  if (names.size() > kShown) return message("{} and {} more", list, names.size() - kShown);
  return names.empty() ? "nothing" : list;
}

IncompatibleKeys load_weights(VariableStore& store, const std::function<WeightFiles()>& open, bool strict,
                              const std::string& source) {
  const StateLock::Hold hold(store.lock, StateLock::Access::Write);
  const NamedRecords records = model_records(store);
  const Peers peers = peers_for(store, records, "load_state_dict");
  Restoration restoration(store, peers, source);
  IncompatibleKeys keys;
  peers.together([&] {
    WeightFiles weights = open();
    StoredTensors& given = weights.tensors;
    migrate_names(store, given);
    keep_own_entries(store, given);
    std::erase_if(given, [&](const auto& item) {
      // PyTorch counts a batch norm's batches, which only its momentum=None reads. A checkpoint has more than weights.
      const std::string& name = item.first;
      return !records.contains(name) &&
             (("." + name).ends_with(".num_batches_tracked") || name.starts_with(kInternalPrefix));
    });
    std::set<std::string> key_lists;
    for (const auto& [name, record] : records) {
      if (is_keyed(record)) key_lists.insert(keys_of_table(name));
    }
    for (const auto& [name, value] : given) {
      if (!records.contains(name) && !key_lists.contains(name)) keys.unexpected.push_back(name);
    }
    for (const auto& [name, record] : records) {
      if (!given.contains(name) && (is_keyed(record) || holding_of(store, record, peers))) keys.missing.push_back(name);
    }
    const bool matches = keys.unexpected.size() < given.size();
    require((matches && !strict) || (keys.missing.empty() && keys.unexpected.empty()), ErrorKind::Value,
            "{}: {} (missing: {}; unexpected: {})", source,
            matches ? "its names are not the model's" : "none of its names is the model's", some_of(keys.missing),
            some_of(keys.unexpected));
    refuse_swapped(weights.metadata, store.uses(), source);
    restoration.take_all(records, given, false);
  });
  restoration.apply();
  return keys;
}

}  // namespace

StateDict read_state_dict(VariableStore& store) {
  const StateLock::Hold hold(store.lock, StateLock::Access::Read);
  const NamedRecords records = model_records(store);
  settle(store);
  StateDict values;
  visit_own_replica(store, records, "state_dict", [&](const std::string& name, const Holding& holding) {
    const Tensor value = holding.read(holding.box);
    values[name] = value.data() == records.at(name).tensor.data() ? value.copy_to(cpu()) : value;
  });
  for (const auto& [name, holding] : whole_keyed_tables(records, false)) values[name] = holding.stored().read();
  return values;
}

IncompatibleKeys write_state_dict(VariableStore& store, const StateDict& values, bool strict) {
  const std::string source = "cannot load the state dict";
  const auto open = [&] {
    const NamedRecords records = model_records(store);
    WeightFiles weights;
    for (const auto& [name, value] : values) {
      const bool wanted = records.contains(name);
      require(value.defined() || !wanted, ErrorKind::Value, "{}: \"{}\" is undefined", source, name);
      weights.tensors.try_emplace(name, value.defined() ? value.to(cpu()) : value);
    }
    return weights;
  };
  return load_weights(store, open, strict, source);
}

IncompatibleKeys write_state_dict(VariableStore& store, const std::filesystem::path& path, bool strict) {
  return load_weights(store, [&] { return open_weights(path); }, strict, message("cannot load {}", path.string()));
}

}  // namespace hetu
