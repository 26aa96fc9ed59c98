// A stable sort of integer keys, whose work depends on their range and not on the count of threads.
#pragma once

#include "cpu/kernels/kernels.h"
#include "cpu/simd/indexing/order_routines.h"

namespace hetu::cpu_kernels {

class RadixSort {
 public:
  /// Below 2^32 its key's position. Above, the key's distance from the least, if all distances fit there.
  using Entry = uint64_t;
  static constexpr int kPositionBits = 32;

  /// For up to `count` keys. `copies` sorts may run at once.
  RadixSort(int64_t count, int threads, WorkspaceLayout& layout, int copies = 1);

  /// An entry for each key, in the order of the keys and then of their positions. If entries hold whole distances, the
  /// low halves of `labels` may stand in for the positions.
  std::span<const Entry> sort(const Launch& launch, std::span<const int64_t> keys, simd::KeyBounds bounds, int copy = 0,
                              const int64_t* labels = nullptr) const;

  static uint32_t position(Entry entry) { return static_cast<uint32_t>(entry); }

  int parts() const { return parts_; }

 private:
  int parts_;
  int digit_bits_;  // at most
  WorkspaceLayout::Array<Entry> entries_;
  WorkspaceLayout::Array<uint32_t> counts_;
};

}  // namespace hetu::cpu_kernels
