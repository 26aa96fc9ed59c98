#pragma once

// The tensors that stand for a dynamic table in files and state dicts: see docs/checkpoints.md.

#include "checkpoint/held_state.h"
#include "io/stored_tensor.h"

namespace hetu {

struct KeyedTable {
  /// Some keys, and the tensors that have a row for each.
  struct Group {
    struct Column {
      std::string name;
      int number;
      TensorType row;
    };

    std::string keys;
    std::vector<Column> columns;
  };

  std::string name;
  std::shared_ptr<KeyedRows> rows;
  std::shared_ptr<DynamicTable> local;  ///< Null if servers hold it.
  std::vector<Group> groups;            ///< The first starts with the values.
  std::string step;                     ///< The name of its count of steps; empty unless it has the usage.
};

inline bool is_keyed(const VariableStore::Record& record) {
  return record.column.table != nullptr || (record.remote && has_dynamic_rows(record.remote->type));
}

inline TensorType row_of(const TensorType& type) { return {type.dtype, type.shape.slice(1)}; }

inline std::string keys_of_table(const std::string& table) { return table + ".keys"; }

/// The dynamic tables among `records`. Only training needs their `usage`, by which they admit and evict.
std::vector<KeyedTable> keyed_tables(const NamedRecords& records, bool usage);

/// This peer's share of `count` rows.
Box share_of_rows(const TensorType& row, int64_t count, const Peers& peers);

/// A column at this peer's share of `count` keys. It is read when it is asked for.
Holding holding_by_keys(std::shared_ptr<KeyedRows> rows, int column, const TensorType& row, int64_t count,
                        const Tensor& keys, const Peers& peers);

/// This peer's share of a list of keys.
Holding listed_keys(const KeyedRows& rows, int column, KeyedRows::Listing listing, const Peers& peers);

/// Adds this peer's share of a group, with `prefix` before the names.
void add_holdings(const KeyedTable& table, const KeyedTable::Group& group, KeyedRows::Listing listing,
                  std::string_view prefix, const Peers& peers, Holdings& holdings);

/// The whole of each dynamic table among `records`, for a worker that reads them alone.
Holdings whole_keyed_tables(const NamedRecords& records, bool usage);

/// What a file has for a table, once its shapes have been checked.
class StoredKeyedTable {
 public:
  /// Removes the table's entries from `tensors`. Unless they are `required`, all but the values may be missing.
  StoredKeyedTable(KeyedTable table, StoredTensors& tensors, bool required, std::string_view source);

  const KeyedTable& table() const { return table_; }
  int64_t step() const { return step_; }

  /// These go through this peer's share of the keys.
  void verify(const Peers& peers);
  void write_to(KeyedRows& rows, const Peers& peers);

 private:
  struct Column {
    KeyedTable::Group::Column wanted;
    StoredTensor keys;
    StoredTensor rows;
  };

  KeyedTable table_;
  std::vector<Column> columns_;
  int64_t step_;
};

}  // namespace hetu
