// Where the elements of a part of a tensor lie in the whole. Kernels of every device use it.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>

namespace hetu {

/// Both are in row-major order. The default is the whole tensor.
struct Runs {
  static constexpr size_t kMostGaps = 8;

  /// After each `period` elements of the part, the whole has `length` more.
  struct Gap {
    int64_t period = 1;
    int64_t length = 0;

    bool operator==(const Gap&) const = default;
  };

  constexpr int64_t place_of(int64_t element) const {
    int64_t place = first + element;
    for (size_t i = 0; i < count; ++i) place += element / gaps[i].period * gaps[i].length;
    return place;
  }

  /// Calls `visit(place in the whole, place in the part, count)` for each run of the part's elements in a range.
  template <class Visit>
  void for_each(int64_t begin, int64_t end, const Visit& visit) const {
    while (begin < end) {
      const int64_t stop = count == 0 ? end : std::min(end, (begin / gaps[0].period + 1) * gaps[0].period);
      visit(place_of(begin), begin, stop - begin);
      begin = stop;
    }
  }

  bool operator==(const Runs&) const = default;

  int64_t first = 0;
  size_t count = 0;
  std::array<Gap, kMostGaps> gaps{};  ///< The shortest period first.
};

}  // namespace hetu
