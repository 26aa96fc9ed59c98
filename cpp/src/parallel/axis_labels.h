// Along which axes the work of a primitive can be divided among workers.
#pragma once

#include "graph/typed_graph.h"

namespace hetu {

/// A label for each axis of each input and output, as in an einsum. Cutting all axes of one label in the same
/// proportions gives a smaller instance of the same primitive.
struct AxisLabels {
  static constexpr int64_t kWhole = -1;  ///< This axis cannot be cut.

  std::vector<Shape> inputs;
  std::vector<Shape> outputs;

  /// Whether an output is a sum over the labels that it lacks. Otherwise it does not depend on them.
  bool sums = false;

  /// Whether it may be applied to each term of a sum apart.
  bool linear = false;

  /// The input, if any, whose elements are positions along the axes of `row_label`.
  int ids = -1;
  int64_t row_label = kWhole;
};

/// Every axis of a primitive that has no rule is whole: each worker then does all of its work.
AxisLabels label_axes(const Instruction& instruction);

/// Whether each output element comes from the inputs' elements at the same place.
bool is_pointwise(const Instruction& instruction);

}  // namespace hetu
