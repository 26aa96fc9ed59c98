// Kernels that pick rows by id, and that sum them by id.
#include <algorithm>

#include "cpu/kernels/indexing/row_groups.h"

namespace hetu::cpu_kernels {
namespace {

int64_t row_width(const View& table) { return table.shape().slice(1).elements(); }
int64_t row_bytes(const View& table) { return row_width(table) * static_cast<int64_t>(size_of(table.dtype())); }

/// The second input, with rows of `width`, as `RowGroups` takes it.
View compact_rows(const KernelSpec& spec, int64_t width) {
  const View& rows = spec.inputs[1];
  const int64_t stride = has_layout(rows, Layout::RowMajor) ? width : rows.strides[0];
  return {{rows.dtype(), {1, rows.elements() / std::max<int64_t>(width, 1), width}}, {0, stride, 1}};
}

}  // namespace

Prepared prepare_gather_rows(const KernelSpec& spec) {
  const int64_t bytes = row_bytes(spec.inputs[0]);
  const int64_t count = spec.inputs[1].elements();
  const int parts = parts_for_rows(count, row_width(spec.inputs[0]), spec.threads);
  const View& out = spec.outputs[0];
  const auto gather = simd::row_routines<float>().gather;
  // The result may be some columns of a wider tensor. Each place along its first axis then starts a run of rows.
  const int64_t outer = has_layout(out, Layout::RowMajor) ? count : out.shape()[0];
  const int64_t run = static_cast<int64_t>(out.type.bytes()) / outer;
  const int64_t stride =
      has_layout(out, Layout::RowMajor) ? bytes : out.strides[0] * static_cast<int64_t>(size_of(out.dtype()));
  return make_kernel([=](const Launch& launch) {
    const auto* ids = launch.get<int64_t>(1);
    parallel_for(outer, parts, [&](Range range) {
      char* to = launch.get<char>(2) + range.begin * stride;
      if (outer == count)
        return gather(to, stride, launch.arguments[0], bytes, ids + range.begin, range.size(), range.size());
      const int64_t inner = count / outer;
      for (int64_t i = range.begin; i < range.end; ++i, to += stride) {
        // With a single id, the runs are the pieces of its row.
        const int64_t piece = ids[0] < 0 ? ids[0] : ids[0] * outer + i;
        if (inner == 0) gather(to, run, launch.arguments[0], run, &piece, 1, 1);
        else gather(to, bytes, launch.arguments[0], bytes, ids + i * inner, inner, (range.end - i) * inner);
      }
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
    const auto body = [=, result = spec.inputs.size(),
                       fills = !spec.attributes.has("leaves_gaps")](const Launch& launch) {
      auto* distinct = launch.get<int64_t>(result);
      T* sums = launch.get<T>(result + 1);
      grouping.for_each(launch, [&](const auto& groups, int /*worker*/) {
        const auto [first, end] = groups.entries;
        std::fill(std::copy_n(groups.ids, groups.count, distinct + first), distinct + end, kNoRow);
        grouping.sum(sums + first * width, launch, groups, {0, groups.count});
        if (fills) std::fill(sums + (first + groups.count) * width, sums + end * width, T{0});
      });
    };
    return make_kernel(body, layout.bytes);
  });
}

}  // namespace hetu::cpu_kernels
