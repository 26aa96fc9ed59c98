// Kernels that pick elements along an axis, or add to them. They check each index as they use it.
#include <algorithm>
#include <bit>

#include "cpu/kernels/indexing/id_check.h"
#include "cpu/kernels/indexing/indexing_kernels.h"
#include "cpu/rewrite/fused_rows.h"

namespace hetu::cpu_kernels {
namespace {

/// Indices [outer, count, inner] into [outer, extent, inner]. Loops take a copy, which stays in registers.
struct Along {
  Along(const View& indices, const Attributes& attributes)
      : outer(indices.shape()[0]),
        count(indices.shape()[1]),
        inner(indices.shape()[2]),
        extent(attributes.integer("rows")),
        strides{indices.strides[0], indices.strides[1], indices.strides[2]},
        check(attributes) {}

  void refuse(const Launch& launch, const int64_t* indices) const {
    for (int64_t o = 0; o < outer; ++o) {
      for (int64_t j = 0; j < count; ++j) {
        if (check.refuses(launch, indices + o * strides[0] + j * strides[1], inner, strides[2])) return;
      }
    }
  }

  int64_t outer;
  int64_t count;
  int64_t inner;
  int64_t extent;
  std::array<int64_t, 3> strides;
  IdCheck check;
};

constexpr int64_t kRun = 16;  // indices between two rounds of prefetching

/// Calls `visit(place, target)` for the indices of `rows` and `columns` of one slab: where each stands, and where it
/// points. Calls `skip(place)` for one that is out of range, and returns whether any of those is bad. Before each run
/// of indices it calls `fetch(place, ahead)`: among so many reads in random order, the processor's own prefetching of
/// those in order falls behind.
template <class Visit, class Skip, class Fetch>
[[gnu::always_inline]] inline bool for_indices(const Along& along, const int64_t* indices, Range rows, Range columns,
                                               const Visit& visit, const Skip& skip, const Fetch& fetch) {
  constexpr int64_t kAhead = 256;
  bool bad = false;
  const auto use = [&](int64_t index, int64_t place, int64_t scale, int64_t column) __attribute__((always_inline)) {
    if (along.check.in_range(index)) [[likely]] {
      visit(place, index * scale + column);
    } else {
      skip(place);
      bad = bad || along.check.is_bad(index);
    }
  };
  // `step(i)` serves `line[i * stride]`, whose place is `start + i`.
  const auto walk = [&](const int64_t* line, int64_t stride, int64_t start, Range range, int64_t indices_ahead,
                        int64_t places_ahead, const auto& step) __attribute__((always_inline)) {
    int64_t i = range.begin;
    for (; stride == 1 && i + kRun <= range.end; i += kRun) {
      __builtin_prefetch(line + i + indices_ahead);
      __builtin_prefetch(line + i + indices_ahead + kRun / 2);
      fetch(start + i, places_ahead);
#pragma GCC unroll 16
      for (int64_t k = 0; k < kRun; ++k) step(line[i + k], i + k);
    }
    for (; i < range.end; ++i) step(line[i * stride], i);
  };

  if (along.inner == 1) {
    walk(indices, along.strides[1], 0, rows, kAhead, kAhead, [&](int64_t index, int64_t j) { use(index, j, 1, 0); });
    return bad;
  }
  const int64_t rows_ahead = ceil_div(kAhead, columns.size());
  for (int64_t j = rows.begin; j < rows.end; ++j) {
    const int64_t* line = indices + j * along.strides[1];
    const int64_t start = j * along.inner;
    if (along.strides[2] == 0 && along.check.in_range(*line)) {
      const int64_t target = *line * along.inner;
#pragma omp simd
      for (int64_t i = columns.begin; i < columns.end; ++i) visit(start + i, target + i);
    } else {
      walk(line, along.strides[2], start, columns, rows_ahead * along.strides[1], rows_ahead * along.inner,
           [&](int64_t index, int64_t i) { use(index, start + i, along.inner, i); });
    }
  }
  return bad;
}

/// `rows` counts those of the indices of all slabs.
template <class Element>
bool gather_slabs(const Along along, const Element* x, const int64_t* indices, Element* out, Range rows) {
  const int64_t slab = along.extent * along.inner;
  bool bad = false;
  for (int64_t o = rows.begin / along.count; o * along.count < rows.end; ++o) {
    const Element* from = x + o * slab;
    Element* to = out + o * along.count * along.inner;
    const Range own{std::max<int64_t>(rows.begin - o * along.count, 0),
                    std::min(rows.end - o * along.count, along.count)};
    bad |= for_indices(along, indices + o * along.strides[0], own, {0, along.inner},
                       [=](int64_t place, int64_t target) { to[place] = from[target]; },
                       [=](int64_t place) { to[place] = 0; }, [=](int64_t place, int64_t ahead) {
      __builtin_prefetch(to + place + ahead, 1);
      __builtin_prefetch(from + slab + std::min(place, slab));
    });
  }
  return bad;
}

template <class Element>
Prepared gather_elements(const KernelSpec& spec) {
  const Along along(spec.inputs[1], spec.attributes);
  return make_kernel([=, parts = parts_for(spec.inputs[1].elements(), kGrain, spec.threads)](const Launch& launch) {
    std::atomic bad{false};
    parallel_for(along.outer * along.count, parts, [&](Range rows) {
      if (gather_slabs(along, launch.get<Element>(0), launch.get<int64_t>(1), launch.get<Element>(2), rows)) bad = true;
    });
    if (bad) along.refuse(launch, launch.get<int64_t>(1));
  });
}

/// Sets the `columns` of the `slabs` of `sums` to the sums of the terms in `rows`.
template <class T, class Sum>
bool scatter_slabs(const Along along, const int64_t* indices, const T* terms, Sum* sums, Range slabs, Range rows,
                   Range columns) {
  const int64_t slab = along.extent * along.inner;
  const int64_t batch = ceil_div(1024, slab);  // slabs that are cleared at once
  bool bad = false;
  for (int64_t first = slabs.begin; first < slabs.end; first += batch) {
    const int64_t end = std::min(first + batch, slabs.end);
    if (columns.size() == along.inner) {
      std::fill(sums + first * slab, sums + end * slab, Sum{0});
    } else {
      for (int64_t row = first * along.extent; row < end * along.extent; ++row)
        std::fill_n(sums + row * along.inner + columns.begin, columns.size(), Sum{0});
    }
    for (int64_t o = first; o < end; ++o) {
      const T* from = terms + o * along.count * along.inner;
      Sum* to = sums + o * slab;
      bad |= for_indices(along, indices + o * along.strides[0], rows, columns, [=](int64_t place, int64_t target) {
        to[target] += from[place];
      }, [](int64_t /*place*/) {}, [=](int64_t place, int64_t ahead) { __builtin_prefetch(from + place + ahead); });
    }
  }
  return bad;
}

constexpr int64_t kLeastColumns = 16;  // of a thread, so that two seldom write one cache line
constexpr int64_t kMostChunks = 64;

/// The terms are cut into chunks with a result each, to give threads work and to keep float32 sums short. That changes
/// the rounding, so the count follows from the shape alone.
int chunks_of(const Along& along) {
  const int64_t lines = along.outer * ceil_div(along.inner, kLeastColumns);
  const int64_t to_share = std::min(
      {kMostChunks / lines, along.count / (4 * along.extent), along.outer * along.count * along.inner / (2 * kGrain)});
  const auto to_shorten = std::bit_ceil(static_cast<uint64_t>(ceil_div(along.count, kMostFloatTerms)));
  const bool shortens = to_shorten <= static_cast<uint64_t>(std::min(kMostChunks, along.count / along.extent));
  return static_cast<int>(std::max(std::bit_floor(static_cast<uint64_t>(to_share)), shortens ? to_shorten : 1));
}

template <class T, class Sum>
void add_chunks(T* out, const Sum* sums, int64_t elements, int chunks, Range own) {
  constexpr int64_t kBlock = 512;
  for (int64_t first = own.begin; first < own.end; first += kBlock) {
    const int64_t count = std::min(own.end - first, int64_t{kBlock});
    double totals[kBlock] = {};
    for (int chunk = 0; chunk < chunks; ++chunk) {
#pragma omp simd
      for (int64_t i = 0; i < count; ++i) totals[i] += sums[chunk * elements + first + i];
    }
#pragma omp simd
    for (int64_t i = 0; i < count; ++i) out[first + i] = static_cast<T>(totals[i]);
  }
}

// Threads own slabs, chunks or columns, so each index is read once.
template <class T, class Sum>
Prepared scatter_elements(const Along& along, int chunks, int threads) {
  const int64_t elements = along.outer * along.extent * along.inner;
  const int most = parts_for(elements + along.outer * along.count * along.inner, 2 * kGrain, threads);
  const auto groups = static_cast<int>(std::min(along.outer, ceil_div(most, chunks)));
  const auto strips =
      static_cast<int>(std::min(ceil_div(along.inner, kLeastColumns), ceil_div(most, int64_t{chunks} * groups)));
  const int tasks = chunks * groups * strips;
  const bool in_place = chunks == 1 && std::is_same_v<T, Sum>;
  WorkspaceLayout layout;
  const auto partial = layout.add<Sum>(in_place ? 0 : chunks * elements);
  const auto body = [=](const Launch& launch) {
    Sum* sums = in_place ? launch.get<Sum>(2) : partial.in(launch);
    std::atomic bad{false};
    parallel_for(tasks, std::min(tasks, most), [&](Range own) {
      for (auto task = static_cast<int>(own.begin); task < own.end; ++task) {
        const int chunk = task / strips / groups;
        if (scatter_slabs(along, launch.get<int64_t>(0), launch.get<T>(1), sums + chunk * elements,
                          share_of(along.outer, task / strips % groups, groups), share_of(along.count, chunk, chunks),
                          share_of(along.inner, task % strips, strips, kLeastColumns)))
          bad = true;
      }
    });
    if (bad) along.refuse(launch, launch.get<int64_t>(0));
    if (in_place) return;
    parallel_for(elements, parts_for(chunks * elements, 2 * kGrain, threads),
                 [&](Range own) { add_chunks(launch.get<T>(2), sums, elements, chunks, own); });
  };
  return make_kernel(body, layout.bytes);
}

}  // namespace

Prepared prepare_gather_along(const KernelSpec& spec) {
  switch (size_of(spec.outputs[0].dtype())) {
    case 1: return gather_elements<uint8_t>(spec);
    case 2: return gather_elements<uint16_t>(spec);
    case 4: return gather_elements<uint32_t>(spec);
    default: return gather_elements<uint64_t>(spec);
  }
}

Prepared prepare_scatter_along(const KernelSpec& spec) {
  const Along along(spec.inputs[0], spec.attributes);
  const int chunks = chunks_of(along);
  if (spec.outputs[0].dtype() == DType::Float64) return scatter_elements<double, double>(along, chunks, spec.threads);
  if (along.count > chunks * kMostFloatTerms) return scatter_elements<float, double>(along, chunks, spec.threads);
  return scatter_elements<float, float>(along, chunks, spec.threads);
}

}  // namespace hetu::cpu_kernels
