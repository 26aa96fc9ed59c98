// A dynamic table's state, in and out.

#include <algorithm>
#include <cstring>
#include <ranges>

#include "hetu/core/error.h"
#include "tables/dynamic_table.h"

namespace hetu {
namespace {

/// Calls `use(i, number)` for each key in turn. `locate(number)` is the memory that it will touch.
template <class Locate, class Use>
void for_keys(const KeyIndex& index, std::span<const int64_t> keys, const Locate& locate, const Use& use) {
  std::array<int64_t, 256> numbers{};
  for (size_t first = 0; first < keys.size(); first += numbers.size()) {
    const size_t count = std::min(numbers.size(), keys.size() - first);
    index.find(keys.subspan(first, count), numbers.data());
    for (size_t i = 0; i < count; ++i) __builtin_prefetch(locate(std::max<int64_t>(numbers[i], 0)));
    for (size_t i = 0; i < count; ++i) use(first + i, numbers[i]);
  }
}

}  // namespace

std::optional<int64_t> DynamicTable::count(int column, Listing listing) const {
  const Keys& own = keys_with(column);
  if (listing == Listing::All) return own.index.size();
  if (!watched_since_) return std::nullopt;
  if (listing == Listing::Removed) return std::ssize(own.removed);
  return std::ranges::count_if(own.index.entries(), [&](const KeyIndex::Entry& entry) { return has_changed(entry); });
}

Tensor DynamicTable::keys(int column, Listing listing, int64_t first, int64_t count) const {
  const auto part_of = [&](auto keys, int64_t most) {
    // Not from the pool, which would keep a list of each length.
    const auto memory = std::make_shared<GrowingMemory>();
    memory->reserve(static_cast<size_t>(std::min(count, most) + 1) * sizeof(int64_t));
    auto* out = static_cast<int64_t*>(memory->address());
    const int64_t* end = std::ranges::copy(keys | std::views::drop(first) | std::views::take(count), out).out;
    return Tensor::wrap(out, {end - out}, DType::Int64, cpu(), memory);
  };
  const Keys& own = keys_with(column);
  if (listing == Listing::Removed) return part_of(std::span(own.removed), std::ssize(own.removed));
  const auto to_keys = std::views::transform(&KeyIndex::Entry::key);
  if (listing == Listing::All) return part_of(own.index.entries() | to_keys, own.index.size());
  const auto changed = std::views::filter([&](const KeyIndex::Entry& entry) { return has_changed(entry); });
  return part_of(own.index.entries() | changed | to_keys, own.index.size());
}

std::byte* DynamicTable::cell(int column, int64_t number) const {
  if (column < kWaitingUsage) return columns_[static_cast<size_t>(column)].row(number);
  return reinterpret_cast<std::byte*>(&keys_with(column).index[number]) + offsetof(KeyIndex::Entry, step);
}

void DynamicTable::read(int column, const Tensor& keys, const Tensor& rows) const {
  const size_t bytes = row_type(column).bytes();
  auto* out = static_cast<std::byte*>(rows.data());
  if (keys_with(column).index.size() == 0) {
    std::fill_n(out, rows.bytes(), std::byte{});
    return;
  }
  const auto locate = [&](int64_t number) { return cell(column, number); };
  for_keys(keys_with(column).index, keys.values<int64_t>(), locate, [&](size_t i, int64_t number) {
    if (number == KeyIndex::kAbsent) std::memset(out + i * bytes, 0, bytes);
    else std::memcpy(out + i * bytes, locate(number), bytes);
  });
}

void DynamicTable::write(int column, const Tensor& keys, const Tensor& rows) {
  const size_t bytes = row_type(column).bytes();
  KeyIndex& index = keys_with(column).index;
  column == kWaitingUsage ? index.reserve(index.size() + keys.elements()) : reserve(keys.elements());
  watched_since_.reset();
  const std::span<const int64_t> given = keys.values<int64_t>();
  const auto locate = [&](int64_t number) { return cell(column, number); };
  for_keys(index, given, locate, [&](size_t i, int64_t number) {
    // An earlier one of this block may have added it.
    if (number == KeyIndex::kAbsent) number = index.find(given[i]);
    if (number == KeyIndex::kAbsent) {
      const KeyIndex::Entry entry{given[i], static_cast<uint32_t>(step_), 1};
      number = column == kWaitingUsage ? index.add(entry) : add_row(entry, column != 0);
    }
    std::memcpy(locate(number), static_cast<const std::byte*>(rows.data()) + i * bytes, bytes);
  });
}

void DynamicTable::reset(int64_t step, uint64_t seed) {
  require(step >= 0 && step < UINT32_MAX, ErrorKind::Value, "{} is no count of a table's steps", step);
  rows_ = {};
  waiting_ = {};
  for (const Column& column : columns_) column.memory.release_from(0);
  step_ = step;
  spec.seed = seed;
  watched_since_.reset();
}

void DynamicTable::watch() {
  watched_since_ = step_;
  rows_.removed = std::vector<int64_t>();
  waiting_.removed = std::vector<int64_t>();
}

std::shared_ptr<DynamicTable> DynamicTable::empty_twin() const {
  auto twin = std::make_shared<DynamicTable>(spec);
  for (const Column& column : columns_ | std::views::drop(1)) {
    twin->columns_.push_back({column.row_type, column.first_row});
    twin->columns_.back().memory.reserve(static_cast<size_t>(twin->capacity_) * column.first_row.size());
  }
  return twin;
}

void DynamicTable::trade_with(DynamicTable& twin) {
  for (size_t i = 0; i < columns_.size(); ++i) std::swap(columns_[i].memory, twin.columns_.at(i).memory);
  std::swap(rows_, twin.rows_);
  std::swap(waiting_, twin.waiting_);
  std::swap(capacity_, twin.capacity_);
  std::swap(step_, twin.step_);
  std::swap(spec, twin.spec);
  watched_since_.reset();
}

}  // namespace hetu
