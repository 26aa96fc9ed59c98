// Kernels that pick rows by id.
#include <algorithm>
#include <functional>
#include <ranges>

#include "cpu/kernels/indexing/indexing_kernels.h"

namespace hetu::cpu_kernels {
namespace {

int64_t row_width(const View& table) { return table.shape().slice(1).elements(); }
int64_t row_bytes(const View& table) { return row_width(table) * static_cast<int64_t>(size_of(table.dtype())); }

/// Finding a row costs about as much as moving 16 more elements.
int parts_for_rows(int64_t count, const View& table, int threads) {
  return parts_for(count * (row_width(table) + 16), 2 * kGrain, threads);
}

// Up to so many float32 terms in a row drift by about 1e-4 at most.
constexpr int64_t kMostFloatTerms = 8192;

/// Lists in order those of the rows `own` that have very many terms. It counts in the first column of `table`.
std::span<int64_t> find_crowded(std::span<const int64_t> ids, Range own, float* table, int64_t width, int64_t* found) {
  auto owned = ids | std::views::filter([&](int64_t id) { return id >= own.begin && id < own.end; });
  for (const int64_t id : owned) table[id * width] = 0;
  int64_t* end = found;
  for (const int64_t id : owned) {
    if (++table[id * width] == kMostFloatTerms) *end++ = id;
  }
  std::sort(found, end);
  return {found, end};
}

/// Scatters as usual, and then sums the crowded rows again in float64.
Prepared scatter_accurately(simd::Rows size, int64_t table_rows, int parts) {
  const int64_t most_crowded = std::min(table_rows, size.count / kMostFloatTerms);
  WorkspaceLayout layout;
  const auto lists = layout.add<int64_t>(most_crowded, parts);
  const auto totals = layout.add<double>(most_crowded * size.width, parts);
  const auto body = [=, scatter = simd::row_routines<float>().scatter](const Launch& launch) {
    const std::span<const int64_t> ids(launch.get<int64_t>(0), static_cast<size_t>(size.count));
    auto* table = launch.get<float>(2);
    parallel_parts(parts, [&](int part) {
      const Range own = share_of(table_rows, part, parts);
      const std::span<int64_t> crowded = find_crowded(ids, own, table, size.width, lists.in(launch, part));
      const float* from = launch.get<float>(1);
      scatter(table, {own.begin, own.end}, ids.data(), from, size);
      if (crowded.empty()) return;
      double* sums = totals.in(launch, part);
      std::fill_n(sums, std::ssize(crowded) * size.width, 0.0);
      for (const int64_t id : ids) {
        if (const auto place = std::ranges::lower_bound(crowded, id); place != crowded.end() && *place == id) {
          double* to = sums + (place - crowded.begin()) * size.width;
          std::transform(to, to + size.width, from, to, std::plus<>());
        }
        from += size.width;
      }
      for (const int64_t id : crowded) {
        std::copy_n(sums, size.width, table + id * size.width);
        sums += size.width;
      }
    });
  };
  return make_kernel(body, layout.bytes);
}

}  // namespace

Prepared prepare_gather_rows(const KernelSpec& spec) {
  const int64_t bytes = row_bytes(spec.inputs[0]);
  const int64_t count = spec.inputs[1].elements();
  const int parts = parts_for_rows(count, spec.inputs[0], spec.threads);
  return make_kernel([=, gather = simd::row_routines<float>().gather](const Launch& launch) {
    parallel_for(count, parts, [&](Range range) {
      gather(launch.get<char>(2) + range.begin * bytes, launch.arguments[0], bytes,
             launch.get<int64_t>(1) + range.begin, range.size(), range.size());
    });
  });
}

Prepared prepare_assign_rows(const KernelSpec& spec) {
  const int64_t bytes = row_bytes(spec.outputs[0]);
  const int64_t count = spec.inputs[0].elements();
  const int parts = parts_for_rows(count, spec.outputs[0], spec.threads);
  return make_kernel([=, assign = simd::row_routines<float>().assign](const Launch& launch) {
    parallel_for(count, parts, [&](Range range) {
      assign(launch.arguments[2], launch.get<char>(1) + range.begin * bytes, bytes,
             launch.get<int64_t>(0) + range.begin, range.size(), range.size());
    });
  });
}

// Threads that own rows of the result need no locks, and each sum keeps its order.
Prepared prepare_scatter_rows(const KernelSpec& spec) {
  const simd::Rows size{spec.inputs[0].elements(), row_width(spec.outputs[0])};
  const int64_t table_rows = spec.outputs[0].shape()[0];
  const int parts = parts_for(spec.outputs[0].elements() + spec.inputs[1].elements(), kGrain, spec.threads);
  if (spec.outputs[0].dtype() == DType::Float32 && size.count > kMostFloatTerms && size.width > 0)
    return scatter_accurately(size, table_rows, parts);
  return for_dtype(spec, [&]<class T>(T) {
    return make_kernel([=, scatter = simd::row_routines<T>().scatter](const Launch& launch) {
      parallel_for(table_rows, parts, [&](Range own) {
        scatter(launch.get<T>(2), {own.begin, own.end}, launch.get<int64_t>(0), launch.get<T>(1), size);
      });
    });
  });
}

}  // namespace hetu::cpu_kernels
