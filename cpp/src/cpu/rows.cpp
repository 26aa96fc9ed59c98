// Kernels that pick rows by id.
#include <algorithm>

#include "cpu/indexing_kernels.h"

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

/// Sums in float64, for a block of the table at a time: no more rows than there are ids.
Prepared scatter_accurately(simd::Rows size, int64_t table_rows, int parts) {
  const int64_t height = ceil_div(std::min(table_rows, size.count), parts);
  WorkspaceLayout layout;
  const auto blocks = layout.add<double>(height * size.width, parts);
  const auto body = [=](const Launch& launch) {
    const auto* ids = launch.get<int64_t>(0);
    parallel_parts(parts, [&](int part) {
      const Range own = share_of(table_rows, part, parts);
      double* sums = blocks.in(launch, part);
      for (int64_t first = own.begin; first < own.end; first += height) {
        const int64_t rows = std::min(height, own.end - first);
        std::fill_n(sums, rows * size.width, 0.0);
        for (int64_t i = 0; i < size.count; ++i) {
          if (ids[i] < first || ids[i] >= first + rows) continue;
          const float* from = launch.get<float>(1) + i * size.width;
          double* to = sums + (ids[i] - first) * size.width;
#pragma omp simd
          for (int64_t column = 0; column < size.width; ++column) to[column] += from[column];
        }
        std::copy_n(sums, rows * size.width, launch.get<float>(2) + first * size.width);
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
  if (spec.outputs[0].dtype() == DType::Float32 && size.count > kMostFloatTerms)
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
