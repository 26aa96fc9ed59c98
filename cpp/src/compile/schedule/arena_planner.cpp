#include "compile/schedule/arena_planner.h"

#include "hetu/core/error.h"

namespace hetu {

size_t ArenaPlanner::take(size_t bytes) {
  bytes = aligned(bytes, alignment_);
  if (bytes == 0) return 0;
  if (const auto best = gaps_by_size_.lower_bound({bytes, 0}); best != gaps_by_size_.end()) {
    const auto [gap, offset] = *best;
    remove_gap(offset, gap);
    if (gap > bytes) add_gap(offset + bytes, gap - bytes);
    return offset;
  }
  size_t offset = size_;
  if (!gaps_.empty() && gaps_.rbegin()->first + gaps_.rbegin()->second == size_) {
    offset = gaps_.rbegin()->first;
    remove_gap(offset, size_ - offset);
  }
  size_ = offset + bytes;
  require(size_ < size_t{1} << 52, ErrorKind::Memory, "out of memory: the step needs at least {} bytes", size_);
  return offset;
}

void ArenaPlanner::give_back(size_t offset, size_t bytes) {
  bytes = aligned(bytes, alignment_);
  if (bytes == 0) return;
  if (const auto next = gaps_.find(offset + bytes); next != gaps_.end()) {
    bytes += next->second;
    remove_gap(next->first, next->second);
  }
  if (const auto after = gaps_.lower_bound(offset); after != gaps_.begin()) {
    const auto [start, length] = *std::prev(after);
    if (start + length == offset) {
      remove_gap(start, length);
      offset = start;
      bytes += length;
    }
  }
  add_gap(offset, bytes);
}

void ArenaPlanner::add_gap(size_t offset, size_t bytes) {
  gaps_.emplace(offset, bytes);
  gaps_by_size_.emplace(bytes, offset);
}

void ArenaPlanner::remove_gap(size_t offset, size_t bytes) {
  gaps_.erase(offset);
  gaps_by_size_.erase({bytes, offset});
}

}  // namespace hetu
