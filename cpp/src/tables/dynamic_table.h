#pragma once

#include <algorithm>
#include <deque>
#include <memory>
#include <span>
#include <vector>

#include "tables/dynamic_spec.h"
#include "tables/key_index.h"
#include "tables/keyed_rows.h"

namespace hetu {

/// A row for each key that training has admitted. Rows are numbered without gaps, so ordinary kernels can work on a
/// column by those numbers. They change only in `advance_to` and `erase`.
///
/// Const methods may overlap.
class DynamicTable final : public KeyedRows {
 public:
  explicit DynamicTable(const DynamicSpec& spec);

  /// A further tensor with a row for each key. It returns the column's number.
  int add_column(const TensorType& type, double fill);
  int columns() const { return static_cast<int>(columns_.size()); }
  TensorType row_type(int column) const;
  /// Where a column is. The reference stays valid, but the column moves when the table grows.
  void* const& address(int column) const { return columns_[static_cast<size_t>(column)].memory.address(); }
  /// A view of the column's first `rows`, until the table grows.
  Tensor column(int column, int64_t rows) const;
  int64_t size() const { return rows_.index.size(); }
  int64_t capacity() const { return capacity_; }

  /// The row of each key, or -1.
  void find(std::span<const int64_t> keys, int64_t* rows) const { rows_.index.find(keys, rows); }
  /// Of a row, which also serves a cache as its version.
  int64_t occurrences(int64_t row) const { return rows_.index[row].count; }
  /// Whether training is sure to admit an absent key when it next meets it.
  bool admits(int64_t key) const;
  void draw_first_value(int64_t key, void* row) const;

  // A run that trains is `begin`, any calls of `admit`, and then `commit` or `roll_back`. Only the first can fail.

  void begin(int64_t most_keys);
  /// Takes the `rows` that `find` gave, and gives a row to the absent keys that it `admits`. Each key but `padding`
  /// occurs as often as `counts` says, or else once.
  void admit(std::span<const int64_t> keys, int64_t* rows, const int64_t* counts, std::optional<int64_t> padding = {});
  /// Notes that the keys have occurred, and gives a row to those that have now reached the count.
  void commit();
  void roll_back();
  /// Ends the steps up to `step`, and evicts what is due.
  void advance_to(int64_t step);
  /// Notes updates of these rows that stem from earlier steps, and so make none of them younger. It skips -1.
  void count_late(std::span<const int64_t> rows, const int64_t* counts);
  /// Keeps a row from growing old. Calls may overlap with each other and with `find`.
  void keep_alive(int64_t row) const;

  std::optional<int64_t> count(int column, Listing listing) const override;
  Tensor keys(int column, Listing listing, int64_t first, int64_t count) const override;
  void read(int column, const Tensor& keys, const Tensor& rows) const override;
  void write(int column, const Tensor& keys, const Tensor& rows) override;
  int64_t step() const override { return step_; }
  void reset(int64_t step, uint64_t seed) override;
  void watch() override;

  /// Makes room for so many more rows.
  void reserve(int64_t more);
  void erase(int column, const Tensor& keys);
  /// A table with the same columns and no key.
  std::shared_ptr<DynamicTable> empty_twin() const;
  /// Trades keys and rows with such a twin.
  void trade_with(DynamicTable& twin);

  DynamicSpec spec;

 private:
  struct Column {
    void start(std::byte* row) const { std::copy_n(first_row.data(), first_row.size(), row); }

    TensorType row_type;
    std::vector<std::byte> first_row;
    GrowingMemory memory;

    std::byte* row(int64_t number) const {
      return static_cast<std::byte*>(memory.address()) + static_cast<size_t>(number) * first_row.size();
    }
  };

  struct Keys {
    KeyIndex index;
    std::vector<int64_t> removed;  // while it is watched
  };

  /// Of a row, or of a key that has none.
  struct Occurrence {
    int64_t subject;
    int64_t count;
  };

  const Keys& keys_with(int column) const { return column == kWaitingUsage ? waiting_ : rows_; }
  Keys& keys_with(int column) { return column == kWaitingUsage ? waiting_ : rows_; }
  uint32_t next_step() const { return static_cast<uint32_t>(step_ + 1); }
  bool has_changed(const KeyIndex::Entry& entry) const { return entry.step > watched_since_; }

  /// A key's part of a column.
  std::byte* cell(int column, int64_t number) const;
  int64_t add_row(const KeyIndex::Entry& entry, bool draws);
  void count_in(KeyIndex::Entry& entry, int64_t count) const;
  void remove(Keys& keys, int64_t number);
  template <class Goes>
  void remove_if(Keys& keys, const Goes& goes);
  void keep_recent(Keys& keys, int64_t most);
  int64_t most_rows() const;

  std::deque<Column> columns_;
  Keys rows_;
  Keys waiting_;
  int64_t capacity_ = 0;
  int64_t step_ = 0;
  std::optional<int64_t> watched_since_;

  // Of the run in progress.
  int64_t size_before_ = 0;
  std::vector<Occurrence> met_rows_;
  std::vector<Occurrence> met_keys_;
};

}  // namespace hetu
