// The parts of `fuse_rows` that replace lookups, their adjoints and sorts.
#pragma once

#include <algorithm>

#include "graph/rewrite.h"
#include "primitives/primitives.h"

namespace hetu {

inline Value behind_reshapes(Value x) {
  while (x.made_by(kReshape)) x = x.operand(0);
  return x;
}

inline bool computes(Value x, Elementwise function) { return x.made_by(primitive_of(function)); }

/// Whether it runs there, and has no empty operand.
inline bool works_on_cpu(const Instruction& instruction) {
  const auto is_filled = [](const TensorType& type) { return type.shape.elements() > 0; };
  return instruction.origin.device.is_cpu() && std::ranges::all_of(instruction.types, is_filled) &&
         std::ranges::all_of(instruction.inputs, is_filled, &Value::type);
}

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

/// Lets sums read the rows that they add where those lie, and picks elements along an axis in one step.
void fuse_lookups(Graph& graph);

/// Sorts float32 without widening it, and finds the first largest element of a line in one step.
void fuse_sorts(Graph& graph);

}  // namespace hetu
