#pragma once

#include "checkpoint/tables/keyed_table.h"
#include "io/stored_tensor.h"
#include "runtime/servers/row_sums.h"

namespace hetu {

/// Throws if no executor could have saved `value` for that record. `source` begins the error.
void require_possible(const VariableStore::Record& record, const Tensor& value, std::string_view source);

/// Values that have been checked, and wait to be written. It reads no more of each than this worker holds.
class Restoration {
 public:
  /// `source` begins its errors.
  Restoration(VariableStore& store, const Peers& peers, std::string source);

  void add(const VariableStore::Record& record, StoredTensor value);

  /// Adds the entries of `values` that have the names of `records`, or belong to their dynamic tables, and removes
  /// them.
  void take_all(const NamedRecords& records, StoredTensors& values, bool required);

  void refuse_unexpected(const StoredTensors& left) const;

  const std::string& source() const { return source_; }

  /// All peers call it, once all of them have checked.
  void apply();

 private:
  void take(const std::string& name, const VariableStore::Record& record, StoredTensors& values, bool required);
  void take_table(KeyedTable table, StoredTensors& values, bool required);
  void take_accumulated(RowSums& sums, const NamedRecords& records, const VariableStore::Record& marks,
                        StoredTensors& values);
  void write_to_servers();

  VariableStore& store_;
  const Peers& peers_;
  std::string source_;
  std::vector<std::pair<StateKey, Tensor>> values_;
  std::vector<std::pair<std::shared_ptr<DynamicTable>, std::shared_ptr<DynamicTable>>> tables_;  // and their successors
  std::vector<StateKey> columns_;                                                                // of those
  std::vector<std::pair<RowSums*, RowSums>> accumulated_;
  // These stay in their files until they are sent.
  std::vector<std::pair<VariableStore::Record, StoredTensor>> served_;
  std::vector<StoredKeyedTable> served_tables_;
};

}  // namespace hetu
