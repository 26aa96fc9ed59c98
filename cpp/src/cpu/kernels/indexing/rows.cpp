// Kernels that pick rows by id, and that sum them by id.
#include <algorithm>

#include "cpu/kernels/indexing/row_groups.h"

namespace hetu::cpu_kernels {
namespace {

int64_t row_width(const View& table) { return table.shape().slice(1).elements(); }
int64_t row_bytes(const View& table) { return row_width(table) * static_cast<int64_t>(size_of(table.dtype())); }

/// The second input, with rows of `width`, as `RowGroups` takes it.
View compact_rows(const KernelSpec& spec, int64_t width) {
  return {{spec.inputs[1].dtype(), {1, spec.inputs[1].elements() / std::max<int64_t>(width, 1), width}}, {0, width, 1}};
}

}  // namespace

Prepared prepare_gather_rows(const KernelSpec& spec) {
  const int64_t bytes = row_bytes(spec.inputs[0]);
  const int64_t count = spec.inputs[1].elements();
  const int parts = parts_for_rows(count, row_width(spec.inputs[0]), spec.threads);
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
  const int parts = parts_for_rows(count, row_width(spec.outputs[0]), spec.threads);
  return make_kernel([=, assign = simd::row_routines<float>().assign](const Launch& launch) {
    parallel_for(count, parts, [&](Range range) {
      assign(launch.arguments[2], launch.get<char>(1) + range.begin * bytes, bytes,
             launch.get<int64_t>(0) + range.begin, range.size(), range.size());
    });
  });
}

Prepared prepare_dot_rows(const KernelSpec& spec) {
  const int64_t width = row_width(spec.inputs[0]);
  const int64_t count = spec.inputs[1].elements();
  const int parts = parts_for_rows(count, width, spec.threads);
  return for_dtype(spec, [&]<class T>(T) {
    return make_kernel([=, dot = simd::row_routines<T>().dot](const Launch& launch) {
      parallel_for(count, parts, [&](Range own) {
        dot(launch.get<T>(4) + own.begin, launch.get<T>(0), launch.get<int64_t>(1) + own.begin, launch.get<T>(2),
            launch.get<int64_t>(3) + own.begin, {own.size(), width});
      });
    });
  });
}

Prepared prepare_scatter_rows(const KernelSpec& spec) {
  const int64_t width = row_width(spec.outputs[0]);
  return for_dtype(spec, [&]<class T>(T) {
    WorkspaceLayout layout;
    const RowGroups<T> grouping(spec, compact_rows(spec, width), spec.outputs[0].shape()[0], true, layout);
    const auto body = [=, result = spec.inputs.size()](const Launch& launch) {
      T* table = launch.get<T>(result);
      grouping.for_each(launch, [&](const auto& groups, int /*worker*/) {
        int64_t row = groups.table_rows.begin;
        for (int64_t first = 0, end = 0; first < groups.count; first = end) {
          const int64_t id = groups.ids[first];
          while (end < groups.count && groups.ids[end] == id + end - first) ++end;
          std::fill(table + row * width, table + id * width, T{0});
          grouping.sum(table + id * width, launch, groups, {first, end});
          row = id + end - first;
        }
        std::fill(table + row * width, table + groups.table_rows.end * width, T{0});
      });
    };
    return make_kernel(body, layout.bytes);
  });
}

Prepared prepare_merge_rows(const KernelSpec& spec) {
  const int64_t width = row_width(spec.outputs[1]);
  return for_dtype(spec, [&]<class T>(T) {
    WorkspaceLayout layout;
    const RowGroups<T> grouping(spec, compact_rows(spec, width), spec.attributes.integer("rows"), false, layout);
    const auto body = [=, result = spec.inputs.size()](const Launch& launch) {
      auto* distinct = launch.get<int64_t>(result);
      T* sums = launch.get<T>(result + 1);
      grouping.for_each(launch, [&](const auto& groups, int /*worker*/) {
        const auto [first, end] = groups.entries;
        std::fill(std::copy_n(groups.ids, groups.count, distinct + first), distinct + end, kNoRow);
        grouping.sum(sums + first * width, launch, groups, {0, groups.count});
        std::fill(sums + (first + groups.count) * width, sums + end * width, T{0});
      });
    };
    return make_kernel(body, layout.bytes);
  });
}

}  // namespace hetu::cpu_kernels
