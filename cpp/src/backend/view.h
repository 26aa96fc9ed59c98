// Where a value's elements lie, and the arrangements that a kernel may ask for.
#pragma once

#include <optional>
#include <vector>

#include "hetu/core/shape.h"

namespace hetu {

/// Strides count elements, and may be zero or negative. That of an axis of extent 1 means nothing.
struct View {
  TensorType type;
  Shape strides;
  int buffer = -1;  ///< Views of different buffers never overlap.
  int64_t offset = 0;

  const Shape& shape() const { return type.shape; }
  DType dtype() const { return type.dtype; }
  int64_t elements() const { return type.shape.elements(); }

  /// Whether both name the same memory for each element.
  bool coincides_with(const View& other) const;
};

enum class Layout : uint8_t {
  RowMajor,
  ChannelsLast,  ///< Without gaps, axis 1 varying fastest and the others in order.
  Matrix,        ///< The last two axes as BLAS takes them; any strides before those.
  EvenMatrices,  ///< The same, with one distance, not negative, from each matrix to the next.
  Compact,       ///< Without gaps or repeats, in any order of axes.
  Any,           ///< For an output: the planner picks a compact order that suits the inputs.
  Rows,          ///< Row-major, but the first of several axes may have any stride.
  Strided,       ///< The same, but it may also be a part of a larger tensor, with gaps.
};

bool has_layout(const View& view, Layout layout);

/// The strides of a new tensor in `layout`.
Shape strides_for(const Shape& shape, Layout layout);

/// The axes from the largest stride to the smallest.
Shape memory_order(const View& view);

/// The strides of a compact tensor whose axes lie in `order`.
Shape compact_strides(const Shape& shape, const Shape& order);

struct MatrixForm {
  bool transposed = false;
  int64_t leading = 1;  ///< The distance between rows, or between columns if transposed.
};

std::optional<MatrixForm> matrix_form(const View& view);

/// The distance from each matrix of the last two axes to the next, if it is always the same and not negative.
std::optional<int64_t> matrix_distance(const View& view);

/// Some axes of several operands of one shape, without those of extent 1, and joined wherever they are contiguous in
/// all operands. At least one remains.
struct MergedAxes {
  /// `order` lists the axes, outermost first.
  MergedAxes(const Shape& shape, const Shape& order, const std::vector<Shape>& operand_strides);

  Shape extents;
  std::vector<Shape> strides;
};

/// How an input of an elementwise kernel is read, for a compact output.
enum class Reading : uint8_t { Uniform, Contiguous, Strided };

Reading reading_of(const View& input, const View& output);

}  // namespace hetu
