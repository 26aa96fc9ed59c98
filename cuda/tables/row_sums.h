// Sums the rows that share an id, with no atomics and so in one order: the ids are sorted, each chunk of the sorted
// list sums its runs of one id, and the head of each run adds up its chunks. A hot id thus keeps no thread for long.
#pragma once

#include <optional>

#include "backend/kernel_support.h"
#include "kernels/platform.h"

namespace hetu::gpu_kernels {

/// The lists of several tables, whose rows have one width, share one sort. Each keeps its stretch of the sorted list.
class RowSums {
 public:
  /// Its operands by their numbers among the inputs. The rows are row-major, or [outer, inner, width].
  struct List {
    size_t ids;
    size_t rows;
    std::optional<size_t> sources;
    std::optional<size_t> weights;
    int64_t table_rows;

    int64_t begin = 0;   ///< Of its stretch.
    int64_t no_row = 0;  ///< The key of the id -1. Those of the other ids follow it.
  };

  /// `dtype` is that of the sums.
  RowSums(const KernelSpec& spec, std::vector<List> lists, int64_t width, DType dtype);

  /// Afterwards `sums` has, at the first place of each of `keys`, the sum of its rows.
  void run(const Launch& launch) const;
  int64_t* keys(const Launch& launch) const { return numbers_.in(launch, 0); }
  void* sums(const Launch& launch) const { return sums_.in(launch); }

  const std::vector<List>& lists() const { return lists_; }
  int64_t count() const { return sort_.count; }
  size_t workspace_bytes() const { return layout_.bytes; }

  /// Of the lists, the sort and the sums, if no two ids are equal.
  size_t bytes_moved() const;

 private:
  std::vector<View> inputs_;
  std::vector<List> lists_;
  int64_t width_;
  DType dtype_;
  IdSort sort_{};
  size_t sort_bytes_ = 0;
  WorkspaceLayout layout_;
  WorkspaceLayout::Array<char> sort_memory_;
  WorkspaceLayout::Array<int64_t> numbers_;  // the sorted keys and their sources, and both before the sort
  WorkspaceLayout::Array<char> sums_;
};

}  // namespace hetu::gpu_kernels
