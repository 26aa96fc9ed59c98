// Admission and eviction.

#include "tables/dynamic_table.h"

#include <algorithm>
#include <atomic>
#include <cstring>

#include "core/parallel.h"
#include "hetu/core/error.h"

namespace hetu {
namespace {

constexpr int64_t kLeastRows = 1024;
// Finding what to evict is a pass over all keys. So old ones are looked for so often within `max_age`, and a full table
// frees this share of its rows at once.
constexpr int64_t kSweepsPerAge = 8;
constexpr int64_t kShareToFree = 16;

/// Orders keys by their last use, and equally whatever their numbers are.
uint64_t recency_of(const KeyIndex::Entry& entry) {
  return uint64_t{entry.step} << 32 | mix(static_cast<uint64_t>(entry.key) + kMixIncrement) >> 32;
}

}  // namespace

void check_options(const DynamicTableOptions& options) {
  const auto check = [](std::string_view name, std::optional<int64_t> value, int64_t most) {
    require(value.value_or(1) >= 1 && value.value_or(1) <= most, ErrorKind::Value, "{} is {}, but must be from 1 to {}",
            name, value.value_or(1), most);
  };
  check("min_count", options.min_count, INT32_MAX);
  check("max_age", options.max_age, INT32_MAX);
  check("max_rows", options.max_rows, INT64_MAX);
  check("max_bytes", options.max_bytes, INT64_MAX);
}

DynamicTable::DynamicTable(const DynamicSpec& spec) : spec(spec) {
  check_options(spec.options);
  add_column(spec.type, spec.fill);
  reserve(0);
}

int DynamicTable::add_column(const TensorType& type, double fill) {
  const Tensor first = Tensor::full(type.shape.slice(1), fill, type.dtype);
  require(first.bytes() > 0 && first.bytes() <= INT32_MAX, ErrorKind::Shape, "a dynamic table can have no rows of {}",
          first.type());
  const auto* bytes = static_cast<const std::byte*>(first.data());
  Column column{first.type(), {bytes, bytes + first.bytes()}};
  column.memory.reserve(static_cast<size_t>(capacity_) * first.bytes());
  for (int64_t row = 0; row < size(); ++row) column.start(column.row(row));
  columns_.push_back(std::move(column));
  return columns() - 1;
}

TensorType DynamicTable::row_type(int column) const {
  if (column == kUsage || column == kWaitingUsage) return {DType::Int32, {2}};
  require(column < columns(), ErrorKind::Index, "the table has no state {}", column);
  return columns_[static_cast<size_t>(column)].row_type;
}

Tensor DynamicTable::column(int column, int64_t rows) const {
  const TensorType row = row_type(column);
  return Tensor::wrap(address(column), Shape{rows}.followed_by(row.shape), row.dtype);
}

void DynamicTable::reserve(int64_t more) {
  const int64_t wanted = size() + more;
  require(wanted <= kDynamicRows, ErrorKind::Memory, "a dynamic table holds at most {} rows in one process",
          kDynamicRows);
  rows_.index.reserve(wanted);
  if (wanted <= capacity_ && capacity_ > 0) return;
  const int64_t capacity = std::clamp(2 * wanted, kLeastRows, kDynamicRows);
  for (Column& column : columns_) column.memory.reserve(static_cast<size_t>(capacity) * column.first_row.size());
  capacity_ = capacity;
}

bool DynamicTable::admits(int64_t key) const {
  if (spec.options.min_count == 1) return true;
  const int64_t number = waiting_.index.find(key);
  return number != KeyIndex::kAbsent && waiting_.index[number].count >= spec.options.min_count - 1;
}

void DynamicTable::draw_first_value(int64_t key, void* row) const {
  const Column& values = columns_.front();
  if (!spec.sampler) values.start(static_cast<std::byte*>(row));
  else spec.sampler->draw_row(row, values.row_type, spec.seed, spec.number, key);
}

int64_t DynamicTable::add_row(const KeyIndex::Entry& entry, bool draws) {
  const int64_t row = rows_.index.add(entry);
  for (const Column& column : columns_) column.start(column.row(row));
  if (draws) draw_first_value(entry.key, columns_.front().row(row));
  return row;
}

void DynamicTable::begin(int64_t most_keys) {
  reserve(most_keys);
  met_rows_.reserve(static_cast<size_t>(most_keys));
  if (spec.options.min_count > 1 || waiting_.index.size() > 0) {
    met_keys_.reserve(static_cast<size_t>(most_keys));
    waiting_.index.reserve(waiting_.index.size() + most_keys);
    const size_t room = waiting_.removed.size() + static_cast<size_t>(most_keys);
    if (watched_since_ && room > waiting_.removed.capacity()) waiting_.removed.reserve(2 * room);
  }
  size_before_ = size();
}

void DynamicTable::admit(std::span<const int64_t> keys, int64_t* rows, const int64_t* counts,
                         std::optional<int64_t> padding) {
  for (size_t i = 0; i < keys.size(); ++i) {
    if (keys[i] == padding) continue;
    if (rows[i] == KeyIndex::kAbsent && admits(keys[i])) {
      rows[i] = rows_.index.find(keys[i]);
      if (rows[i] == KeyIndex::kAbsent) rows[i] = add_row({keys[i], 0, 0}, true);
    }
    const int64_t count = counts != nullptr ? counts[i] : 1;
    rows[i] == KeyIndex::kAbsent ? met_keys_.push_back({keys[i], count}) : met_rows_.push_back({rows[i], count});
  }
}

void DynamicTable::count_in(KeyIndex::Entry& entry, int64_t count) const {
  entry.step = next_step();
  entry.count += static_cast<uint32_t>(count);
}

void DynamicTable::commit() {
  constexpr size_t kAhead = 16;
  for (size_t i = 0; i < met_rows_.size(); ++i) {
    __builtin_prefetch(&rows_.index[met_rows_[std::min(i + kAhead, met_rows_.size() - 1)].subject], 1);
    count_in(rows_.index[met_rows_[i].subject], met_rows_[i].count);
  }
  for (int64_t row = size_before_; row < size() && waiting_.index.size() > 0; ++row) {
    const int64_t number = waiting_.index.find(rows_.index[row].key);
    if (number == KeyIndex::kAbsent) continue;
    rows_.index[row].count += waiting_.index[number].count;
    remove(waiting_, number);
  }
  for (const auto& [key, count] : met_keys_) {
    const int64_t number = waiting_.index.find(key);
    count_in(waiting_.index[number != KeyIndex::kAbsent ? number : waiting_.index.add({key, 0, 0})], count);
  }
  for (const auto& [key, count] : met_keys_) {
    const int64_t number = waiting_.index.find(key);
    if (number == KeyIndex::kAbsent || waiting_.index[number].count < spec.options.min_count) continue;
    add_row(waiting_.index[number], true);
    remove(waiting_, number);
  }
  size_before_ = size();
  roll_back();
}

void DynamicTable::roll_back() {
  while (size() > size_before_) rows_.index.remove(size() - 1);
  met_rows_.clear();
  met_keys_.clear();
}

void DynamicTable::count_late(std::span<const int64_t> rows, const int64_t* counts) {
  for (size_t i = 0; i < rows.size(); ++i) {
    if (rows[i] == KeyIndex::kAbsent) continue;
    KeyIndex::Entry& entry = rows_.index[rows[i]];
    entry.count += static_cast<uint32_t>(counts != nullptr ? counts[i] : 1);
    // The next delta must have it, and finds it by its step.
    if (watched_since_ && !has_changed(entry)) entry.step = static_cast<uint32_t>(*watched_since_ + 1);
  }
}

void DynamicTable::keep_alive(int64_t row) const {
  std::atomic_ref(rows_.index[row].step).store(next_step(), std::memory_order_relaxed);
}

void DynamicTable::remove(Keys& keys, int64_t number) {
  if (watched_since_) keys.removed.push_back(keys.index[number].key);
  keys.index.remove(number);
  if (&keys == &waiting_ || number == size()) return;
  for (const Column& column : columns_) std::memcpy(column.row(number), column.row(size()), column.first_row.size());
}

template <class Goes>
void DynamicTable::remove_if(Keys& keys, const Goes& goes) {
  for (int64_t number = keys.index.size(); number-- > 0;) {
    if (goes(keys.index[number])) remove(keys, number);
  }
  // A full table is about to need that much again.
  const int64_t kept = keys.index.size() + keys.index.size() / (kShareToFree - 1);
  keys.index.release_from(kept);
  if (&keys == &waiting_) return;
  for (const Column& column : columns_) column.memory.release_from(static_cast<size_t>(kept) * column.first_row.size());
}

void DynamicTable::keep_recent(Keys& keys, int64_t most) {
  if (keys.index.size() <= most) return;
  std::vector<uint64_t> order(keys.index.entries().size());
  std::ranges::transform(keys.index.entries(), order.begin(), recency_of);
  const auto last_to_go = order.end() - (most - most / kShareToFree) - 1;
  std::ranges::nth_element(order, last_to_go);
  remove_if(keys, [border = *last_to_go](const KeyIndex::Entry& entry) { return recency_of(entry) <= border; });
}

int64_t DynamicTable::most_rows() const {
  // As many keys may wait as there may be rows.
  int64_t row_bytes = KeyIndex::kBytesPerKey * (spec.options.min_count > 1 ? 2 : 1);
  for (const Column& column : columns_) row_bytes += std::ssize(column.first_row);
  const int64_t rows =
      std::min(spec.options.max_rows.value_or(INT64_MAX), spec.options.max_bytes.value_or(INT64_MAX) / row_bytes);
  return std::max<int64_t>(rows / spec.shards, 1);
}

void DynamicTable::advance_to(int64_t step) {
  const int64_t before = std::exchange(step_, std::max(step_, step));
  const int64_t age = spec.options.max_age.value_or(0);
  const int64_t period = ceil_div(age, kSweepsPerAge);
  for (Keys* keys : {&rows_, &waiting_}) {
    if (age > 0 && step_ / period > before / period)
      remove_if(*keys, [&](const KeyIndex::Entry& entry) { return step_ - entry.step >= age; });
    keep_recent(*keys, most_rows());
  }
  // Saving all keys is then cheaper than listing those that went.
  if (std::ssize(rows_.removed) + std::ssize(waiting_.removed) > 2 * (size() + waiting_.index.size()) + kLeastRows) {
    watch();
    watched_since_.reset();
  }
}

void DynamicTable::erase(int column, const Tensor& keys) {
  Keys& own = keys_with(column);
  for (const int64_t key : keys.values<int64_t>()) {
    if (const int64_t number = own.index.find(key); number != KeyIndex::kAbsent) remove(own, number);
  }
}

}  // namespace hetu
