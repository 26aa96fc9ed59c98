// Kernels that pick rows by id.
#include <algorithm>
#include <bit>
#include <cstring>

#include "cpu/indexing_kernels.h"

namespace hetu::cpu_kernels {
namespace {

// How many rows ahead to ask the memory for: those of a large table are in no cache.
constexpr int64_t kLookAhead = 8;

int64_t row_width(const View& table) { return table.shape().slice(1).elements(); }
int64_t row_bytes(const View& table) { return row_width(table) * static_cast<int64_t>(size_of(table.dtype())); }

/// Calls `visit(position, row)` for the ids in `range`; the row is null for no row.
template <class Visit>
void for_table_rows(char* table, int64_t bytes, const int64_t* ids, Range range, const Visit& visit) {
  for (int64_t i = range.begin; i < range.end; ++i) {
    if (i + kLookAhead < range.end && ids[i + kLookAhead] != kNoRow) {
      const char* ahead = table + ids[i + kLookAhead] * bytes;
      for (int64_t line = 0; line < std::min<int64_t>(bytes, 256); line += 64) __builtin_prefetch(ahead + line);
    }
    visit(i, ids[i] == kNoRow ? nullptr : table + ids[i] * bytes);
  }
}

/// Numbers distinct ids in the order of their first appearance, through an open-addressed table of those numbers.
/// Returns how many there are.
int64_t number_ids(const int64_t* ids, int64_t count, std::span<int64_t> table, int64_t* distinct, int64_t* numbers) {
  std::ranges::fill(table, kNoRow);
  const int shift = 64 - std::countr_zero(table.size());
  int64_t found = 0;
  for (int64_t i = 0; i < count; ++i) {
    numbers[i] = kNoRow;
    if (ids[i] == kNoRow) continue;
    size_t place = (static_cast<uint64_t>(ids[i]) * 0x9E3779B97F4A7C15U) >> shift;
    while (table[place] != kNoRow && distinct[table[place]] != ids[i]) place = (place + 1) & (table.size() - 1);
    if (table[place] == kNoRow) {
      table[place] = found;
      distinct[found++] = ids[i];
    }
    numbers[i] = table[place];
  }
  return found;
}

/// out[ids[i]] += rows[i], onto zeros, for the rows `own` of `out`. Threads that own rows need no locks, and each sum
/// keeps its order.
template <class T>
void sum_rows(const simd::Routines<T>& routines, T* out, Range own, const int64_t* ids, const T* rows,
              simd::Rows size) {
  std::fill(out + own.begin * size.width, out + own.end * size.width, T{0});
  for (int64_t i = 0; i < size.count; ++i) {
    if (ids[i] >= own.begin && ids[i] < own.end)
      routines.add_to(out + ids[i] * size.width, rows + i * size.width, size.width);
  }
}

}  // namespace

Prepared prepare_gather_rows(const KernelSpec& spec) {
  const int64_t bytes = row_bytes(spec.inputs[0]);
  const int64_t count = spec.inputs[1].elements();
  const int parts = parts_for(spec.outputs[0].elements(), kGrain, spec.threads);
  return make_kernel([=](const Launch& launch) {
    parallel_for(count, parts, [&](Range range) {
      for_table_rows(launch.get<char>(0), bytes, launch.get<int64_t>(1), range, [&](int64_t i, const char* row) {
        char* to = launch.get<char>(2) + i * bytes;
        row != nullptr ? std::memcpy(to, row, static_cast<size_t>(bytes))
                       : std::memset(to, 0, static_cast<size_t>(bytes));
      });
    });
  });
}

Prepared prepare_assign_rows(const KernelSpec& spec) {
  const int64_t bytes = row_bytes(spec.outputs[0]);
  const int64_t count = spec.inputs[0].elements();
  const int parts = parts_for(spec.inputs[1].elements(), kGrain, spec.threads);
  return make_kernel([=](const Launch& launch) {
    parallel_for(count, parts, [&](Range range) {
      for_table_rows(launch.get<char>(2), bytes, launch.get<int64_t>(0), range, [&](int64_t i, char* row) {
        if (row != nullptr) std::memcpy(row, launch.get<char>(1) + i * bytes, static_cast<size_t>(bytes));
      });
    });
  });
}

Prepared prepare_scatter_rows(const KernelSpec& spec) {
  const simd::Rows size{spec.inputs[0].elements(), row_width(spec.outputs[0])};
  const int64_t table_rows = spec.outputs[0].shape()[0];
  const int parts = parts_for(spec.outputs[0].elements() + spec.inputs[1].elements(), kGrain, spec.threads);
  return for_dtype(spec, [&]<class T>(T) {
    return make_kernel([=, &routines = simd::routines<T>()](const Launch& launch) {
      parallel_for(table_rows, parts, [&](Range own) {
        sum_rows(routines, launch.get<T>(2), own, launch.get<int64_t>(0), launch.get<T>(1), size);
      });
    });
  });
}

Prepared prepare_merge_rows(const KernelSpec& spec) {
  const simd::Rows size{spec.inputs[0].elements(), row_width(spec.outputs[1])};
  const int parts = parts_for(spec.inputs[1].elements(), kGrain, spec.threads);
  const size_t table_size = std::bit_ceil(static_cast<size_t>(2 * size.count));
  WorkspaceLayout layout;
  const auto table = layout.add<int64_t>(static_cast<int64_t>(table_size));
  const auto numbers = layout.add<int64_t>(size.count);
  return for_dtype(spec, [&]<class T>(T) {
    const auto body = [=, &routines = simd::routines<T>()](const Launch& launch) {
      auto* distinct = launch.get<int64_t>(2);
      const int64_t found =
          number_ids(launch.get<int64_t>(0), size.count, {table.in(launch), table_size}, distinct, numbers.in(launch));
      std::fill(distinct + found, distinct + size.count, kNoRow);
      parallel_for(size.count, parts, [&](Range own) {
        sum_rows(routines, launch.get<T>(3), own, numbers.in(launch), launch.get<T>(1), size);
      });
    };
    return make_kernel(body, layout.bytes);
  });
}

}  // namespace hetu::cpu_kernels
