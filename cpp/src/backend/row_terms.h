// Finds the rows that a sum by ids adds up where they lie, so that no kernel has to copy them first.
#pragma once

#include "primitives/primitives.h"

namespace hetu {

inline Value behind_reshapes(Value x) {
  while (x.made_by(kReshape)) x = x.operand(0);
  return x;
}

inline bool computes(Value x, Elementwise function) { return x.made_by(primitive_of(function)); }

bool has_no_empty_operand(const Instruction& instruction);

/// Rows to add up, one for each id, as picks from a matrix that are weighted or not.
struct RowTerms {
  /// Appends the sources and weights to `inputs`, and notes their places.
  void add_to(Values& inputs, Attributes& attributes) const;

  Value matrix;  ///< None if the rows are no such picks.
  Value sources;
  Value weights;
};

/// Looks behind `rows`, which holds a row of the same width for each of `count` ids.
RowTerms terms_behind(Value rows, int64_t count);

}  // namespace hetu
