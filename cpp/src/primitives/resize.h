// Resizing of float32 images that are not empty. "mode" is an `Interpolation`, and "size" the sides of the result.
#pragma once

#include <algorithm>

#include "graph/typed_graph.h"
#include "hetu/graph/interpolation.h"

namespace hetu {

extern const Primitive kResize;
extern const Primitive kResizeGradient;  ///< Its transpose.

/// Unlike the primitive, it takes any dtype, and an empty batch.
Value resize(Value x, const Shape& size, Interpolation mode);

/// Where the `line` of the output lies among those of the input, perhaps before the first. `Number` is a double, or a
/// float64 `Value`.
template <class Number>
Number source_position(Number line, int64_t inputs, int64_t outputs, Interpolation mode) {
  const auto from = static_cast<double>(inputs);
  const auto to = static_cast<double>(outputs);
  if (mode == Interpolation::Nearest) return line * from / to;
  if (mode == Interpolation::BilinearCorners) return line * (from - 1) / std::max(to - 1, 1.0);
  return (line + 0.5) * from / to - 0.5;
}

}  // namespace hetu
