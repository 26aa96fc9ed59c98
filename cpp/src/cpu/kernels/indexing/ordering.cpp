// Sorting: short lines by counting, the first few of a long line by selection, and all else by radix.
#include <algorithm>
#include <cmath>

#include "cpu/kernels/indexing/indexing_kernels.h"
#include "cpu/kernels/indexing/radix_sort.h"

namespace hetu::cpu_kernels {
namespace {

/// One use of `kArgsort`.
struct Sorting {
  explicit Sorting(const KernelSpec& spec)
      : lines(spec.inputs[0].shape()[0]),
        extent(spec.inputs[0].shape()[1]),
        wanted(spec.outputs[0].shape()[1]),
        descending(spec.attributes.flag("descending")),
        element_bytes(static_cast<int64_t>(size_of(spec.inputs[0].dtype()))),
        routines(simd::order_routines().of_integers) {
    if (spec.inputs[0].dtype() == DType::Float32) routines = simd::order_routines().of_floats;
    if (spec.inputs[0].dtype() == DType::Float64) routines = simd::order_routines().of_doubles;
  }

  const void* elements(const Launch& launch, int64_t line, int64_t first) const {
    return launch.get<char>(0) + (line * extent + first) * element_bytes;
  }

  simd::KeyBounds read_keys(int64_t* keys, const Launch& launch, int64_t line, Range range) const {
    return routines.keys(keys, elements(launch, line, range.begin), range.size(), descending);
  }

  int64_t* order(const Launch& launch, int64_t line) const { return launch.get<int64_t>(1) + line * wanted; }

  int64_t lines;
  int64_t extent;
  int64_t wanted;
  bool descending;
  int64_t element_bytes;
  simd::KeyRoutines routines;
};

Prepared sort_by_counting(const Sorting& sorting, int threads) {
  const int64_t batch = 1024 / sorting.extent;
  const int parts = parts_for(sorting.lines * sorting.extent, kGrain / 4, threads);
  WorkspaceLayout layout;
  const auto all_keys = layout.add<int64_t>(batch * sorting.extent + simd::kMostRanked, parts);
  const auto body = [=, rank = simd::order_routines().rank](const Launch& launch) {
    parallel_parts(parts, [&](int part) {
      int64_t* keys = all_keys.in(launch, part);
      const Range own = share_of(sorting.lines, part, parts);
      for (int64_t line = own.begin; line < own.end; line += batch) {
        const int64_t count = std::min(batch, own.end - line);
        sorting.read_keys(keys, launch, line, {0, count * sorting.extent});
        rank(sorting.order(launch, line), sorting.wanted, keys, {count, sorting.extent});
      }
    });
  };
  return make_kernel(body, layout.bytes);
}

/// Cuts each line into blocks. Its first k elements lie in the k blocks whose own first elements come first.
class SelectionKernel final : public Kernel {
 public:
  static constexpr int64_t kLeastBlock = 16;

  SelectionKernel(const Sorting& sorting, int threads)
      : sorting_(sorting),
        block_(block_for(sorting.extent / sorting.wanted)),
        blocks_(ceil_div(sorting.extent, block_)),
        scanning_parts_(parts_for(sorting.lines * sorting.extent, 2 * kGrain, threads)),
        choosing_parts_(static_cast<int>(std::min<int64_t>(scanning_parts_, sorting.lines))),
        least_(layout_.add<int64_t>(sorting.lines * blocks_)),
        keys_(layout_.add<int64_t>(block_, choosing_parts_)),
        ranked_(layout_.add<Keyed>(blocks_ + sorting.wanted * block_, choosing_parts_)) {
    workspace_bytes = layout_.bytes;
  }

  void launch(const Launch& launch) const override {
    parallel_for(sorting_.lines * blocks_, scanning_parts_, [&](Range range) { scan(launch, range); });
    parallel_parts(choosing_parts_, [&](int part) {
      const Range own = share_of(sorting_.lines, part, choosing_parts_);
      for (int64_t line = own.begin; line < own.end; ++line) choose(launch, line, part);
    });
  }

 private:
  struct Keyed {
    int64_t key;
    int64_t index;

    bool operator<(const Keyed& other) const { return key != other.key ? key < other.key : index < other.index; }
  };

  /// Balances the ranking of the blocks against the second reading of the chosen ones.
  static int64_t block_for(int64_t spacing) {
    const int64_t block = std::min(static_cast<int64_t>(4 * std::sqrt(static_cast<double>(spacing))), spacing / 2);
    return std::max(block / kLeastBlock * kLeastBlock, kLeastBlock);
  }

  void scan(const Launch& launch, Range blocks) const {
    for (int64_t line = blocks.begin / blocks_; line * blocks_ < blocks.end; ++line) {
      const int64_t first = std::max<int64_t>(blocks.begin - line * blocks_, 0);
      const int64_t end = std::min((blocks.end - line * blocks_) * block_, sorting_.extent);
      if (end <= first * block_) continue;
      sorting_.routines.least_keys(least_.in(launch) + line * blocks_ + first,
                                   sorting_.elements(launch, line, first * block_), end - first * block_, block_,
                                   sorting_.descending);
    }
  }

  void choose(const Launch& launch, int64_t line, int part) const {
    const int64_t wanted = sorting_.wanted;
    const int64_t* least = least_.in(launch) + line * blocks_;
    Keyed* best = ranked_.in(launch, part);
    for (int64_t block = 0; block < blocks_; ++block) best[block] = {least[block], block};
    if (wanted == 1) best[0] = *std::min_element(best, best + blocks_);
    else std::nth_element(best, best + wanted - 1, best + blocks_);

    const int64_t limit = best[wanted - 1].key;
    int64_t* keys = keys_.in(launch, part);
    Keyed* const found = best + blocks_;
    Keyed* end = found;
    for (int64_t k = 0; k < wanted; ++k) {
      const int64_t first = best[k].index * block_;
      const int64_t count = std::min(block_, sorting_.extent - first);
      sorting_.read_keys(keys, launch, line, {first, first + count});
      for (int64_t i = 0; i < count; ++i) {
        *end = {keys[i], first + i};
        end += keys[i] <= limit ? 1 : 0;
      }
    }
    std::nth_element(found, found + wanted, end);
    std::sort(found, found + wanted);
    std::transform(found, found + wanted, sorting_.order(launch, line), [](const Keyed& keyed) { return keyed.index; });
  }

  Sorting sorting_;
  int64_t block_;
  int64_t blocks_;  // of a line
  int scanning_parts_;
  int choosing_parts_;
  WorkspaceLayout layout_;
  WorkspaceLayout::Array<int64_t> least_;
  WorkspaceLayout::Array<int64_t> keys_;
  WorkspaceLayout::Array<Keyed> ranked_;
};

/// Threads take lines of their own, or all work on each line if that keeps more of them busy.
Prepared sort_by_radix(const Sorting& sorting, int threads) {
  const int apart = parts_for(sorting.lines * sorting.extent, std::max(kGrain / 8, sorting.extent), threads);
  const bool together = parts_for(sorting.extent, kGrain, threads) > apart;
  const int copies = together ? 1 : apart;
  WorkspaceLayout layout;
  const RadixSort radix(sorting.extent, together ? threads : 1, layout, copies);
  const int parts = radix.parts();
  const auto all_keys = layout.add<int64_t>(sorting.extent, copies);
  const auto all_bounds = layout.add<simd::KeyBounds>(parts, copies);
  const auto sort_line = [=](const Launch& launch, int64_t line, int copy) {
    int64_t* keys = all_keys.in(launch, copy);
    simd::KeyBounds* bounds = all_bounds.in(launch, copy);
    parallel_parts(parts, [&](int part) {
      const Range own = share_of(sorting.extent, part, parts);
      bounds[part] = sorting.read_keys(keys + own.begin, launch, line, own);
    });
    for (int part = 1; part < parts; ++part) {
      bounds[0] = {std::min(bounds[0].least, bounds[part].least), std::max(bounds[0].most, bounds[part].most)};
    }
    const RadixSort::Entry* sorted =
        radix.sort(launch, {keys, static_cast<size_t>(sorting.extent)}, bounds[0], copy).data();
    parallel_for(sorting.wanted, parts, [&](Range own) {
      int64_t* order = sorting.order(launch, line);
#pragma omp simd
      for (int64_t i = own.begin; i < own.end; ++i) order[i] = RadixSort::position(sorted[i]);
    });
  };
  const auto body = [=](const Launch& launch) {
    parallel_parts(copies, [&](int copy) {
      const Range own = share_of(sorting.lines, copy, copies);
      for (int64_t line = own.begin; line < own.end; ++line) sort_line(launch, line, copy);
    });
  };
  return make_kernel(body, layout.bytes);
}

}  // namespace

Prepared prepare_argsort(const KernelSpec& spec) {
  const Sorting sorting(spec);
  if (sorting.extent <= simd::kMostRanked) return sort_by_counting(sorting, spec.threads);
  if (sorting.wanted * SelectionKernel::kLeastBlock <= sorting.extent)
    return std::make_unique<SelectionKernel>(sorting, spec.threads);
  return sort_by_radix(sorting, spec.threads);
}

}  // namespace hetu::cpu_kernels
