// Along which axes the work of a primitive can be divided among workers.
#pragma once

#include <functional>

#include "core/runs.h"
#include "graph/typed_graph.h"

namespace hetu {

/// One worker's share of an instruction.
struct Part {
  const Values& inputs;
  const std::vector<TensorType>& types;
  Runs runs;  ///< Of its first output.
};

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

  bool maximum = false;  ///< With `sums`: it is a maximum over those labels instead.
  int linear_in = -1;    ///< An input whose terms it may be applied to apart, while the others are whole.

  /// The one label stands for all axes of each operand together, in row-major order.
  bool flattens = false;

  /// By label, unless empty: the axes are made of blocks of this length, and it is each block that is cut.
  Shape blocks;

  /// Set if its attributes depend on where a part lies.
  Attributes (*attributes_of)(const Instruction& whole, const Part& part) = nullptr;
};

/// Axis i of every input and output has the label i if `shared(i)`.
AxisLabels by_position(const Instruction& instruction, const std::function<bool(int)>& shared);
AxisLabels leading_axes(const Instruction& instruction, int count);

/// Whether `axis` is as long in each input as in the output.
bool keeps_axis(const Instruction& instruction, int axis);

// The rules that many primitives share. An unsharded one does all of its work on each worker.
AxisLabels unsharded(const Instruction& instruction);
AxisLabels pointwise(const Instruction& instruction);
AxisLabels linear_pointwise(const Instruction& instruction);
AxisLabels untouched_axes(const Instruction& instruction);
AxisLabels first_axis(const Instruction& instruction);

/// Whether each output element comes from the inputs' elements at the same place.
bool is_pointwise(const Instruction& instruction);

}  // namespace hetu
