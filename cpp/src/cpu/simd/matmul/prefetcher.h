// Fetches what a product will read next, a few cache lines at a time between its multiplications. A burst would stall
// them, and the processor does not foresee the jumps from one block of a matrix to the next.
#pragma once

#include "cpu/simd/matmul/operands.h"

namespace hetu::simd::HETU_SIMD_LEVEL::matmul {

class Prefetcher {
 public:
  /// The first rows and columns of a matrix, unless its elements repeat or lie apart.
  template <class Pointer>
  void add(const StridedMatrix<Pointer>& matrix, int64_t rows, int64_t columns) {
    const bool by_rows = matrix.column == 1;
    const int64_t bytes = bytes_of(matrix.format);
    Region region{static_cast<const char*>(matrix.data), (by_rows ? matrix.row : matrix.column) * bytes,
                  (by_rows ? columns : rows) * bytes, by_rows ? rows : columns};
    if (region.run == nullptr || region.stride <= 0 || (!by_rows && matrix.row != 1) || rows * columns == 0) return;
    if (region.stride < region.length + kLine) {
      region.length += (region.runs - 1) * region.stride;
      region.runs = 1;
    }
    regions_[count_++] = region;
    lines_ += region.runs * (region.length / kLine + 1);
  }

  int64_t lines() const { return lines_; }

  /// Makes so many calls of `advance` fetch all that was added.
  void spread_over(int64_t calls) { rate_ = parts_of(lines_, larger(calls, 1)); }

  [[gnu::always_inline]] void advance() {
    const char* line = line_;
    for (int64_t left = rate_; left > 0;) {
      if (line >= end_) {
        if (current_ == count_) {
          rate_ = 0;
          return;
        }
        Region& region = regions_[current_];
        line = region.run - reinterpret_cast<uintptr_t>(region.run) % kLine;
        end_ = region.run + region.length;
        region.run += region.stride;
        if (--region.runs == 0) ++current_;
      }
      const auto fetch = [&](int64_t count) __attribute__((always_inline)) {
        for (int64_t i = 0; i < count; ++i) __builtin_prefetch(line + i * kLine, 0, 2);
        line += count * kLine;
        left -= count;
      };
      end_ - line > 3 * kLine ? fetch(4) : fetch(1);
    }
    line_ = line;
  }

 private:
  static constexpr int64_t kLine = 64;

  /// Runs of contiguous bytes.
  struct Region {
    const char* run;
    int64_t stride;
    int64_t length;
    int64_t runs;
  };

  Region regions_[6];  // both factors, the result, two addends and a gate
  int count_ = 0;
  int current_ = 0;
  int64_t lines_ = 0;
  int64_t rate_ = 0;
  const char* line_ = nullptr;
  const char* end_ = nullptr;
};

}  // namespace hetu::simd::HETU_SIMD_LEVEL::matmul
