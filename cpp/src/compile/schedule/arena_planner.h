#pragma once

#include <cstddef>
#include <map>
#include <set>
#include <span>

#include "core/memory_pool.h"

namespace hetu {

/// Hands out offsets into an arena that is yet to be allocated: the best-fitting gap, or else the end.
class ArenaPlanner {
 public:
  explicit ArenaPlanner(size_t alignment = kAlignment) : alignment_(alignment) {}

  size_t take(size_t bytes);
  void give_back(size_t offset, size_t bytes);
  size_t size() const { return size_; }

 private:
  void add_gap(size_t offset, size_t bytes);
  void remove_gap(size_t offset, size_t bytes);

  size_t alignment_;
  std::map<size_t, size_t> gaps_;                     // offset to bytes
  std::set<std::pair<size_t, size_t>> gaps_by_size_;  // bytes, offset
  size_t size_ = 0;
};

/// A part of an arena that is in use from one step to another, both included.
struct ArenaBlock {
  size_t bytes = 0;  ///< A multiple of the alignment.
  size_t first = 0;
  size_t last = 0;
  size_t offset = 0;
};

/// Moves the blocks if that makes the arena, now of `size` bytes, a good deal smaller. Returns its size.
/// Placing blocks in the order of time leaves gaps that later, larger ones cannot use; this places the largest first.
size_t tighten_arena(std::span<ArenaBlock> blocks, size_t size);

}  // namespace hetu
