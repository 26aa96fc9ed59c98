#include "compile/schedule/arena_planner.h"

#include <algorithm>
#include <numeric>
#include <vector>

#include "hetu/core/error.h"

namespace hetu {
namespace {

// Placing by size takes quadratic time, so it is tried only for so many blocks, and where so much is to be gained.
constexpr size_t kMostBlocksBySize = 8192;
constexpr size_t kLeastGain = size_t{1} << 20;

size_t most_live_bytes(std::span<const ArenaBlock> blocks) {
  std::vector<int64_t> changes(std::ranges::max(blocks, {}, &ArenaBlock::last).last + 2);
  for (const ArenaBlock& block : blocks) {
    changes[block.first] += static_cast<int64_t>(block.bytes);
    changes[block.last + 1] -= static_cast<int64_t>(block.bytes);
  }
  std::partial_sum(changes.begin(), changes.end(), changes.begin());
  return static_cast<size_t>(std::ranges::max(changes));
}

/// The lowest offset at which `block` meets none of `placed`, which are in the order of their offsets.
size_t lowest_offset(const ArenaBlock& block, const std::vector<ArenaBlock>& placed) {
  size_t offset = 0;
  for (const ArenaBlock& other : placed) {
    if (other.offset >= offset + block.bytes) break;
    if (other.first <= block.last && block.first <= other.last) offset = std::max(offset, other.offset + other.bytes);
  }
  return offset;
}

}  // namespace

size_t tighten_arena(std::span<ArenaBlock> blocks, size_t size) {
  if (size < kLeastGain || blocks.size() > kMostBlocksBySize || size - most_live_bytes(blocks) < kLeastGain)
    return size;
  std::vector<size_t> order(blocks.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](size_t i) { return blocks[i].bytes; });
  std::vector<ArenaBlock> placed;
  std::vector<size_t> offsets(blocks.size());
  size_t tight = 0;
  for (const size_t i : order) {
    ArenaBlock block = blocks[i];
    block.offset = offsets[i] = lowest_offset(block, placed);
    placed.insert(std::ranges::upper_bound(placed, block.offset, {}, &ArenaBlock::offset), block);
    tight = std::max(tight, block.offset + block.bytes);
  }
  if (tight >= size) return size;
  for (size_t i = 0; i < blocks.size(); ++i) blocks[i].offset = offsets[i];
  return tight;
}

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
