#pragma once

#include <algorithm>
#include <vector>

#include "core/parallel.h"
#include "cpu/simd/routines.h"
#include "hetu/core/shape.h"

namespace hetu::cpu_kernels {

/// Loops over the elements of several strided operands of one shape. Axes that are contiguous in all of them are
/// merged. The innermost loop runs along a row; the others, of which there is at least one, count the rows.
class LoopNest {
 public:
  /// `order` lists the axes, outermost first.
  LoopNest(const Shape& shape, const Shape& order, const std::vector<Shape>& strides);

  int64_t width() const { return extents_.back(); }
  int64_t rows() const { return rows_; }

  simd::Strides2d strides(size_t operand) const {
    return {strides_[operand][extents_.rank() - 2], strides_[operand].back()};
  }

  int64_t offset_of_row(size_t operand, int64_t row) const;

  /// Cuts `rows` into runs that are evenly spaced in every operand, and calls `visit(first_row, count)` for each.
  template <class Visit>
  void for_runs(Range rows, const Visit& visit) const {
    const int64_t run = extents_[extents_.rank() - 2];
    for (int64_t row = rows.begin; row < rows.end;) {
      const int64_t count = std::min(rows.end - row, extents_.rank() == 2 ? run : run - row % run);
      visit(row, count);
      row += count;
    }
  }

  struct Share {
    Range rows;
    Range columns;
  };

  /// One part of the work: some of the rows, or where those are few, some of the columns.
  Share share(int part, int parts) const;

 private:
  Shape extents_;
  std::vector<Shape> strides_;
  int64_t rows_ = 1;
};

}  // namespace hetu::cpu_kernels
