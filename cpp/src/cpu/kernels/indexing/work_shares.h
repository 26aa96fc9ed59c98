// How kernels that work on rows divide them among threads.
#pragma once

#include <algorithm>
#include <ranges>

#include "core/team.h"
#include "cpu/kernels/kernels.h"

namespace hetu::cpu_kernels {

/// Finding a row costs about as much as moving 16 more elements.
inline int64_t work_of_rows(int64_t count, int64_t width) { return count * (width + 16); }

inline int parts_for_rows(int64_t count, int64_t width, int threads) {
  return parts_for(work_of_rows(count, width), 2 * kGrain, threads);
}

/// Enough for threads to even out their speeds, and long enough for prefetching to pay.
inline int64_t items_for_rows(int64_t count, int64_t width, int parts) {
  return parts * ceil_div(work_of_rows(std::max<int64_t>(count, 1), width), 16 * kGrain * parts);
}

/// Calls `body(item, worker)` for each item, as `offer_items` does.
template <class Body>
void share_items(int64_t items, int parts, const Body& body) {
  parallel_for(items, parts, [&](Range own) {
    offer_items(own.size(), [&](int64_t item, int worker) { body(own.begin + item, worker); });
  });
}

/// Of `count` lists, those with about an equal share of the work: a graph's hubs may hold most of its entries.
inline simd::Span share_of_lists(const int32_t* starts, int64_t count, int64_t share, int64_t shares) {
  const auto work_before = [&](int64_t list) { return starts[list] + 2 * list; };
  const auto border = [&](int64_t work) {
    return *std::ranges::lower_bound(std::views::iota(int64_t{0}, count + 1), work, {}, work_before);
  };
  const Range work = share_of(work_before(count), static_cast<int>(share), static_cast<int>(shares));
  return {border(work.begin), border(work.end)};
}

}  // namespace hetu::cpu_kernels
