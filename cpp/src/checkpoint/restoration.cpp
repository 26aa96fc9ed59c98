#include "checkpoint/restoration.h"

#include <algorithm>

#include "runtime/servers/served_variables.h"

namespace hetu {

using Record = VariableStore::Record;

void require_possible(const Record& record, const Tensor& value, std::string_view source) {
  if (record.key != kRandomStepKey) return;
  const double step = value.values<double>()[0];
  require(step >= 0 && step <= 0x1p53, ErrorKind::Io, "{}: \"{}\" is {}, which is no count", source, record.name, step);
}

Restoration::Restoration(VariableStore& store, const Peers& peers, std::string source)
    : store_(store), peers_(peers), source_(std::move(source)) {
  // Or an update that is still on its way would land on the new values.
  settle(store);
}

void Restoration::add(const Record& record, StoredTensor value) {
  if (is_elsewhere(store_, record)) return;
  // Statistics that no run has sized yet take the size that they were saved with.
  const TensorType flat{arithmetic_dtype(value.type().dtype), {value.type().shape.elements()}};
  const Holding holding = holding_of(store_, record, peers_).value_or(Holding{flat, Box::whole(flat.shape)});
  require(value.type().shape == holding.whole.shape, ErrorKind::Shape,
          "{}: \"{}\" is {}, but the model needs the shape {}", source_, record.name, value.type(),
          holding.whole.shape);
  if (record.remote) {
    value.verify(holding.box);
    served_.emplace_back(record, std::move(value));
  } else {
    const Tensor own = own_part(store_, record, value.read(holding.box)).to(holding.whole.dtype);
    require_possible(record, own, source_);
    store_.own(record.key);
    // It may be a view of a variable that is written before it.
    values_.emplace_back(record.key, store_.is_exposed() ? own.copy_to(cpu()) : own);
  }
}

void Restoration::take_all(const NamedRecords& records, StoredTensors& values, bool required) {
  for (KeyedTable& table : keyed_tables(records, true)) take_table(std::move(table), values, required);
  for (const auto& [name, record] : records) {
    RowSums* sums = store_.servers() != nullptr ? store_.servers()->accumulation(record.key) : nullptr;
    if (record.column.table) columns_.push_back(record.key);
    if (sums != nullptr && record.key.slot % 2 == 0) take_accumulated(*sums, records, record, values);
    else if (sums == nullptr && !is_keyed(record)) take(name, record, values, required);
  }
}

void Restoration::take_table(KeyedTable table, StoredTensors& values, bool required) {
  if (!required && !values.contains(table.name) && !values.contains(table.groups[0].keys)) return;
  StoredKeyedTable stored(std::move(table), values, required, source_);
  if (const std::shared_ptr<DynamicTable> local = stored.table().local) {
    DynamicTable& successor = *tables_.emplace_back(local, local->empty_twin()).second;
    successor.reset(stored.step(), local->spec.seed);
    stored.write_to(successor, Peers());
  } else {
    stored.verify(peers_);
    served_tables_.push_back(std::move(stored));
  }
}

void Restoration::take_accumulated(RowSums& sums, const NamedRecords& records, const Record& marks,
                                   StoredTensors& values) {
  const auto sum = std::ranges::find(records, StateKey{marks.key.node, marks.key.slot - 1},
                                     [](const auto& item) { return item.second.key; });
  auto ids = values.extract(marks.name);
  auto rows = values.extract(sum->first);
  RowSums& loaded = accumulated_.emplace_back(&sums, sums).second;
  loaded.clear();
  if (!ids || !rows || ids.mapped().is_filled()) return;
  const TensorType table = sum->second.whole.value_or(TensorType{});
  const int64_t count = ids.mapped().type().shape.elements() / 2;
  require(
      ids.mapped().type() == TensorType{DType::Int64, {2, count}} && rows.mapped().type() == with_rows(table, count),
      ErrorKind::Shape, R"({}: "{}" and "{}" do not fit each other and the model)", source_, sum->first, marks.name);
  const Tensor both = ids.mapped().read();
  const IdRows terms{both.rows(0, 1), rows.mapped().read(), both.rows(1, 1)};
  const auto is_row = [&](int64_t id) { return has_dynamic_rows(table) || (id >= 0 && id < table.shape[0]); };
  require(std::ranges::all_of(terms.ids.values<int64_t>(), is_row), ErrorKind::Index,
          "{}: \"{}\" has an id out of range", source_, marks.name);
  loaded.add(terms);
}

void Restoration::take(const std::string& name, const Record& record, StoredTensors& values, bool required) {
  if (const auto entry = values.extract(name)) add(record, std::move(entry.mapped()));
  else if (record.fallback) add(record, StoredTensor(Tensor::full({}, *record.fallback, record.tensor.dtype())));
  else if (required && record.role == StateSpec::Role::Statistic && !record.whole && record.tensor.defined()) {
    // It was saved before any run had sized it.
    const double fill = store_.owner(record.key).data().states[static_cast<size_t>(record.key.slot)].fill;
    add(record, StoredTensor(Tensor::full(record.tensor.shape(), fill, record.tensor.dtype())));
  } else
    require(!required || !holding_of(store_, record, peers_), ErrorKind::Value, "{}: \"{}\" is missing", source_,
            record.name);
}

void Restoration::refuse_unexpected(const StoredTensors& left) const {
  if (left.empty()) return;
  fail(ErrorKind::Value, "{}: the model has no \"{}\" (unexpected names: {})", source_, left.begin()->first,
       left.size());
}

void Restoration::write_to_servers() {
  const auto saved_seed = std::ranges::find(values_, kSeedKey, &std::pair<StateKey, Tensor>::first);
  const auto seed =
      saved_seed != values_.end() ? static_cast<uint64_t>(saved_seed->second.values<int64_t>()[0]) : store_.seed();
  if (!served_tables_.empty()) {
    peers_.together([&] {
      for (size_t i = 0; i < served_tables_.size() && peers_.leads(); ++i)
        served_tables_[i].table().rows->reset(served_tables_[i].step(), seed);
    });
  }
  peers_.together([&] {
    for (auto& [record, value] : served_) {
      const TensorType& type = record.remote->type;
      for (const Box& run : Box::whole(type.shape).share(peers_.rank(), peers_.size()).runs(type.dtype))
        record.remote->write(run.begin[0], value.read(run).to(type.dtype));
    }
    for (StoredKeyedTable& table : served_tables_) table.write_to(*table.table().rows, peers_);
  });
}

void Restoration::apply() {
  if (store_.servers() != nullptr) write_to_servers();
  for (const auto& [table, successor] : tables_) table->trade_with(*successor);
  for (const StateKey key : columns_) store_.watches.note_all(key);
  for (auto& [sums, loaded] : accumulated_) *sums = std::move(loaded);
  store_.replicas.before_load();
  for (const auto& [key, value] : values_) store_.replicas.before_write(key, ReplicaCheck::Watch::AlsoFrozen);
  // Scales that were predicted for other weights would clip these.
  store_.forget_flex_scales();
  for (const auto& [key, value] : values_) store_.write(key, value);
  if (store_.servers() != nullptr) store_.servers()->forget();
}

}  // namespace hetu
