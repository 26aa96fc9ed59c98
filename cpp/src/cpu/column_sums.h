#pragma once

#include <algorithm>

#include "cpu/kernels/kernels.h"

namespace hetu::cpu_kernels {

/// Sums over rows on several threads. Each part has `width` doubles of its own, which are added up in a fixed order.
class ColumnSums {
 public:
  ColumnSums(WorkspaceLayout& layout, int64_t rows, int64_t width, int parts)
      : rows_(rows), width_(width), parts_(parts), sums_(layout.add<double>(width, parts)) {}

  /// Calls `add(sums, rows)` for each part, with its sums at zero, and returns the totals.
  template <class Add>
  const double* run(const Launch& launch, const Add& add) const {
    parallel_parts(parts_, [&](int part) {
      std::fill_n(sums_.in(launch, part), width_, 0);
      add(sums_.in(launch, part), share_of(rows_, part, parts_));
    });
    double* totals = sums_.in(launch);
    for (int part = 1; part < parts_; ++part) {
      const double* more = sums_.in(launch, part);
      for (int64_t i = 0; i < width_; ++i) totals[i] += more[i];
    }
    return totals;
  }

 private:
  int64_t rows_;
  int64_t width_;
  int parts_;
  WorkspaceLayout::Array<double> sums_;
};

}  // namespace hetu::cpu_kernels
