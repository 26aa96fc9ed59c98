#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <vector>

namespace hetu {

/// Numbers ids in the order of their first appearance. Clearing it keeps its memory.
class DistinctIds {
 public:
  /// With room for `count` ids.
  explicit DistinctIds(size_t count = 0) : table_(std::bit_ceil(2 * count + 16)) { ids_.reserve(count); }

  const std::vector<int64_t>& ids() const { return ids_; }
  size_t size() const { return ids_.size(); }
  bool contains(int64_t id) const { return table_[place_of(id)] != 0; }

  /// The number of `id`, which is `size()` if it is new.
  size_t add(int64_t id) {
    if (2 * ids_.size() >= table_.size()) grow();
    uint32_t& entry = table_[place_of(id)];
    if (entry == 0) {
      ids_.push_back(id);
      entry = static_cast<uint32_t>(ids_.size());
    }
    return entry - 1;
  }

  void clear() {
    if (!ids_.empty()) std::ranges::fill(table_, 0);
    ids_.clear();
  }

 private:
  size_t place_of(int64_t id) const {
    size_t place = (static_cast<uint64_t>(id) * 0x9E3779B97F4A7C15U) >> std::countl_zero(table_.size() - 1);
    while (table_[place] != 0 && ids_[table_[place] - 1] != id) place = (place + 1) & (table_.size() - 1);
    return place;
  }

  void grow() {
    table_.assign(2 * table_.size(), 0);
    for (size_t number = 0; number < ids_.size(); ++number)
      table_[place_of(ids_[number])] = static_cast<uint32_t>(number + 1);
  }

  std::vector<int64_t> ids_;
  std::vector<uint32_t> table_;  // an id's number plus one, or 0
};

}  // namespace hetu
