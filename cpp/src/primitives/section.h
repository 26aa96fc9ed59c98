// Slicing, embedding and concatenating typed values: what the operators of slicing.cpp are made of.
#pragma once

#include "primitives/primitives.h"

namespace hetu {

/// Far past any real extent, and safe to add to one.
inline constexpr int64_t kFar = int64_t{1} << 56;

/// For each axis: the first position, the count of positions, and the distance between them.
struct Section {
  explicit Section(const Shape& whole)
      : begin(Shape::filled(whole.rank(), 0)), size(whole), step(Shape::filled(whole.rank(), 1)) {}

  /// Cuts an axis that is still whole as Python's `start:stop:stride` does.
  void narrow(int axis, int64_t start, int64_t stop, int64_t stride);

  Shape begin;
  Shape size;
  Shape step;
};

/// The section must lie within `x`, or within `whole`.
Value slice(Value x, const Section& section);
Value embed(Value x, const Section& section, const Shape& whole, const Scalar& fill = 0);

Value slice_axis(Value x, int axis, int64_t begin, int64_t size, int64_t step = 1);

}  // namespace hetu
