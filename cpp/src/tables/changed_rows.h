#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <span>
#include <vector>

namespace hetu {

/// The rows of a tensor that have been written since it was made, as a bit for each.
class ChangedRows {
 public:
  /// Negative ids are no rows.
  void add(std::span<const int64_t> ids) {
    if (all || ids.empty()) return;
    words_.resize(std::max(words_.size(), static_cast<size_t>(std::ranges::max(ids) / 64 + 1)));
    for (const int64_t id : ids) {
      if (id >= 0) words_[static_cast<size_t>(id / 64)] |= uint64_t{1} << (id % 64);
    }
  }

  /// In rising order.
  std::vector<int64_t> ids() const {
    std::vector<int64_t> found;
    for (size_t word = 0; word < words_.size(); ++word) {
      for (uint64_t bits = words_[word]; bits != 0; bits &= bits - 1)
        found.push_back(static_cast<int64_t>(word) * 64 + std::countr_zero(bits));
    }
    return found;
  }

  bool all = false;  ///< Any row may have been.

 private:
  std::vector<uint64_t> words_;
};

}  // namespace hetu
