// Brings together the terms that share an id. One sort serves all threads, which then take whole groups: they need no
// lock, and every sum keeps the order of the ids at any count of threads.
#pragma once

#include "cpu/kernels/indexing/indexing_kernels.h"
#include "cpu/kernels/indexing/radix_sort.h"

namespace hetu::cpu_kernels {

/// For a kernel whose first inputs are ids and rows, perhaps with the sources and weights that fused_rows.h describes.
template <class T>
class RowGroups {
 public:
  /// The distinct ids of one item, rising, and the terms of each.
  struct Groups {
    const int64_t* ids;
    int64_t count;
    simd::RowLists<T> lists;
    Range entries;     ///< As many as its terms and no rows. Those of all items follow one another from 0.
    Range table_rows;  ///< Where its ids lie. Those of all items do so too.
  };

  /// `rows` is [outer, inner, width]. With `writes_all`, each row of the table counts as work.
  RowGroups(const KernelSpec& spec, const View& rows, int64_t table_rows, bool writes_all, WorkspaceLayout& layout);

  /// Calls `body(groups, worker)` for each item, where `worker` is below `parts()`.
  template <class Body>
  void for_each(const Launch& launch, const Body& body) const {
    const Sorted sorted = sort(launch);
    share_items(items_, parts_, [&](int64_t item, int worker) { body(groups_of(launch, sorted, item), worker); });
  }

  /// Writes a row for each of the groups `which`.
  void sum(T* out, const Launch& launch, const Groups& groups, simd::Span which) const;

  int parts() const { return parts_; }

 private:
  struct Sorted {
    int64_t id(int64_t entry) const {
      if (wide_ids != nullptr) return wide_ids[RadixSort::position(entries[entry])];
      return static_cast<int64_t>(entries[entry] >> RadixSort::kPositionBits) + kNoRow;
    }

    const RadixSort::Entry* entries;
    const int64_t* wide_ids;  // null if the entries hold them
    const int64_t* sources;   // null if there are none, or the entries hold them in place of positions
  };

  Sorted sort(const Launch& launch) const;
  int64_t first_row_of(const Sorted& sorted, int64_t item) const;
  Groups groups_of(const Launch& launch, const Sorted& all, int64_t item) const;

  const simd::RowRoutines<T>& routines_;
  int64_t count_;
  int64_t table_rows_;
  bool writes_all_;
  Shape extents_;
  Shape strides_;
  size_t sources_;  // arguments, or 0
  size_t weights_;
  int64_t work_;  // in rows
  int parts_;
  int64_t items_;
  RadixSort radix_;
  WorkspaceLayout::Array<int64_t> ids_;
  WorkspaceLayout::Array<int32_t> starts_;
  WorkspaceLayout::Array<int64_t> offsets_;
  WorkspaceLayout::Array<T> factors_;
};

}  // namespace hetu::cpu_kernels
