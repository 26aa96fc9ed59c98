// How the threads of a generated kernel share the rows of a program.
#pragma once

#include <span>

#include "backend/view.h"
#include "rows/row_program.h"

namespace hetu::gpu_kernels {

struct RowInput {
  enum class Access : uint8_t {
    Once,     ///< It is the same all along a row.
    Packed,   ///< By aligned loads of whole packs.
    Strided,  ///< Element by element.
  };

  DType dtype;
  Access access = Access::Once;
  bool streams = false;  ///< Whether it changes along and between the rows, so that no cache holds it.
  Shape extents;         ///< Of the axes that number the rows.
  Shape strides;
  int64_t step = 0;  ///< From one column to the next.
};

/// A kernel walks along a row once for each level of reductions, and then once more for what depends on the last.
/// Either the row stays in registers between those passes, or each reads it again.
struct RowForm {
  RowForm(const RowProgram& program, std::span<const View> input_views, std::span<const View> output_views);

  bool holds_rows() const { return packs > 0; }

  /// Which nodes the pass `number` computes for each element.
  std::vector<bool> nodes_of_pass(const RowProgram& program, int number) const;

  std::vector<RowInput> inputs;
  std::vector<TensorType> outputs;

  int lanes = 1;           ///< The neighbouring elements of a pack.
  int threads = 1;         ///< For each row: a power of two within a warp, or whole warps.
  int rows_per_block = 1;  ///< Along `threadIdx.y`.
  int packs = 0;           ///< Of each input that a thread holds, or 0 if each pass reads the row again.
  bool tight = false;      ///< Whether the row fits the registers only as it is stored, and not converted.
  int64_t pieces = 1;      ///< The blocks that share a row. If there are several, each pass is a launch.
  int64_t blocks = 1;      ///< Along the rows. Each takes every so many, and has its own partial sums of columns.

  std::vector<bool> varies;  ///< For each node, whether it changes along a row.
  std::vector<int> levels;   ///< For each node, the first pass that can read it.
  int reducing_passes = 0;
  int storing_pass = 0;  ///< The last that walks along the row. It stores, so that an output may replace an input.

 private:
  void choose_lanes(const RowProgram& program, std::span<const View> input_views, std::span<const View> output_views);
  void choose_threads(const RowProgram& program);
  void find_levels(const RowProgram& program);
};

}  // namespace hetu::gpu_kernels
