// Brings a model that is serving to a checkpoint. All is read first, so that its callers wait only for some copies.

#include <algorithm>
#include <cstring>
#include <ranges>

#include "checkpoint/restoration.h"
#include "checkpoint/tables/delta_format.h"
#include "checkpoint/tables/delta_merge.h"
#include "model/int8_tables.h"
#include "model/model_parts.h"
#include "tables/int8_rows.h"

namespace hetu {
namespace {

using WeightRecord = VariableStore::Record;

/// What one delta has of one table.
struct Patch {
  WeightRecord record;
  Tensor ids;
  Tensor rows;
  Tensor removed;  ///< Only of a dynamic table.
};

/// A table of the model may have been exported in 8 bits.
bool is_narrowed(const WeightRecord& record, const StoredTensor& stored) {
  return record.whole && record.whole->dtype == DType::Int8 && record.whole->shape.rank() == 2 &&
         is_floating(stored.type().dtype) && stored.type().shape.rank() == 2;
}

Patch patch_from(CheckpointFile& delta, const WeightRecord& record) {
  StoredTensor rows = delta.entry(delta_entry(kDeltaRows, record.name));
  const TensorType type = record.whole.value_or(record.tensor.type());
  Patch patch{record};
  if (!is_keyed(record)) {
    TensorType saved = type;
    if (is_narrowed(record, rows)) --saved.shape[1];
    patch.ids = ids_of_delta(delta, record.name, saved);
  } else {
    patch.ids = delta.entry(delta_entry(kDeltaRows, keys_of_table(record.name))).read();
    patch.removed = delta.entry(delta_entry(kRemovedKeys, keys_of_table(record.name))).read();
  }
  patch.rows = (is_narrowed(record, rows) ? in_int8(rows) : rows).read().to(type.dtype);
  delta.expect(patch.ids.type() == TensorType{DType::Int64, {patch.ids.elements()}} &&
                   patch.rows.type() == with_rows(type, patch.ids.elements()) &&
                   (!patch.removed.defined() || patch.removed.dtype() == DType::Int64),
               "its rows of \"{}\" do not fit the model", record.name);
  return patch;
}

void apply_patch(VariableStore& store, const Patch& patch) {
  const auto& [record, ids, rows, removed] = patch;
  if (const auto& table = record.column.table) {
    table->erase(0, removed);
    table->write(0, ids, rows);
    return;
  }
  if (ids.elements() == 0) return;
  const Tensor table = record.tensor.to(cpu());
  const size_t bytes = row_of(table.type()).bytes();
  const auto* row = static_cast<const char*>(rows.data());
  for (const int64_t id : ids.values<int64_t>()) {
    std::memcpy(static_cast<char*>(table.data()) + static_cast<size_t>(id) * bytes, row, bytes);
    row += bytes;
  }
  if (table.data() != record.tensor.data()) record.tensor.copy_from(table);
  store.derived.note_writes({&record.key, 1});
  store.watches.note_all(record.key);
}

}  // namespace

void Model::update(const std::filesystem::path& checkpoint) {
  wait_for_checkpoint();
  const std::scoped_lock one_at_a_time(parts_->updating);
  VariableStore& store = parts_->executor.store();
  const std::string source = message("cannot update the model from {}", checkpoint.string());
  require(!parts_->is_packed, ErrorKind::Value, "{}: only a model whose tables alone were quantized can take updates",
          source);
  if (parts_->is_at_checkpoint && lineage_of(checkpoint).id == store.checkpoint_id) return;

  const Peers alone;
  std::vector<CheckpointFile> chain = open_with_ancestors(alone, checkpoint, true, store.checkpoint_id);
  const bool is_partial = chain.back().is_delta();
  StoredTensors whole = merge_deltas(chain);
  NamedRecords replaced;
  std::vector<Patch> patches;
  for (const auto& [name, key] : parts_->weights) {
    WeightRecord record = store.record(key).value_or(WeightRecord{});
    record.name = name;
    if (const auto stored = whole.find(name); stored != whole.end()) {
      if (is_narrowed(record, stored->second)) stored->second = in_int8(stored->second);
      replaced[name] = record;
      continue;
    }
    require(is_partial && chain.front().tensors.contains(delta_entry(kDeltaRows, name)), ErrorKind::Value,
            "{}: it has no \"{}\". It must be a checkpoint of the program that exported the model, and only tables may "
            "have been quantized",
            source, name);
    store.own(key);
    for (CheckpointFile& delta : std::views::reverse(chain)) patches.push_back(patch_from(delta, record));
  }
  Restoration restoration(store, alone, source);
  restoration.take_all(replaced, whole, false);

  const StateLock::Hold hold(store.lock, StateLock::Access::Write);
  std::map<DynamicTable*, int64_t> growth;
  for (const Patch& patch : patches) {
    if (DynamicTable* table = patch.record.column.table.get()) table->reserve(growth[table] += patch.ids.elements());
  }
  restoration.apply();
  for (const Patch& patch : patches) apply_patch(store, patch);
  store.checkpoint_id = chain.front().lineage.id;
  parts_->is_at_checkpoint = !store.checkpoint_id.empty();
}

}  // namespace hetu
