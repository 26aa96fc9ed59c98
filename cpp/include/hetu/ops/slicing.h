// Operators that cut and join. They keep every dtype exact, and negative axes count from the end.
#pragma once

#include "hetu/graph/node.h"

namespace hetu {

Node concat_op(const Node& a, const Node& b, int64_t axis = 0, const Site& site = {});
Node concatenate_op(const std::vector<Node>& parts, int64_t axis = 0, const Site& site = {});

/// The leading (`index` 0) or trailing (1) part of `gradient` that is shaped as `input`.
Node concat_gradient_op(const Node& gradient, const Node& input, int64_t axis, int64_t index, const Site& site = {});

/// One entry per axis; a size of -1 runs to the end.
Node slice_op(const Node& x, const Shape& begin, const Shape& size, const Site& site = {});

/// Places `gradient` at `begin` in zeros of `full_shape`.
Node slice_gradient_op(const Node& gradient, const Shape& begin, const Shape& full_shape, const Site& site = {});

/// Piece `indices[i]` of `splits[i]` along each of `axes`. The last piece takes the remainder.
Node split_op(const Node& x, const Shape& axes, const Shape& indices, const Shape& splits, const Site& site = {});

/// Places `gradient` in zeros shaped as the input of `forward`, a `split_op`. Without one the pieces are equal.
Node split_gradient_op(const Node& gradient, const Shape& axes, const Shape& indices, const Shape& splits,
                       const Node& forward = {}, const Site& site = {});

enum class PadMode : uint8_t { Constant, Reflect, Symmetric, Edge, Wrap };

/// Pads the last axes, one for each entry of `before` and `after`.
Node pad_op(const Node& x, const Shape& before, const Shape& after, PadMode mode = PadMode::Constant,
            double constant = 0, const Site& site = {});
Node pad_gradient_op(const Node& gradient, const Shape& before, const Shape& after, PadMode mode = PadMode::Constant,
                     const Site& site = {});

/// One entry of a NumPy index.
struct Index {
  enum class Kind : uint8_t { Position, Range, NewAxis, Ellipsis, Array };

  Kind kind = Kind::Range;
  std::optional<int64_t> start;  ///< Also the position.
  std::optional<int64_t> stop;
  int64_t step = 1;
  Node array;  ///< Of integers.
};

Node index_op(const Node& x, const std::vector<Index>& indices, const Site& site = {});

}  // namespace hetu
