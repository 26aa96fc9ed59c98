#include "graph/axis_labels.h"

namespace hetu {

AxisLabels by_position(const Instruction& instruction, const std::function<bool(int)>& shared) {
  const auto labels_of = [&](const Shape& shape) {
    Shape labels;
    for (int axis = 0; axis < shape.rank(); ++axis) labels.push_back(shared(axis) ? axis : AxisLabels::kWhole);
    return labels;
  };
  AxisLabels labels;
  for (const Value input : instruction.inputs) labels.inputs.push_back(labels_of(input.shape()));
  for (const TensorType& type : instruction.types) labels.outputs.push_back(labels_of(type.shape));
  return labels;
}

AxisLabels leading_axes(const Instruction& instruction, int count) {
  return by_position(instruction, [count](int axis) { return axis < count; });
}

bool keeps_axis(const Instruction& instruction, int axis) {
  return std::ranges::all_of(instruction.inputs,
                             [&](Value input) { return input.shape()[axis] == instruction.types[0].shape[axis]; });
}

AxisLabels unsharded(const Instruction& instruction) { return leading_axes(instruction, 0); }
AxisLabels first_axis(const Instruction& instruction) { return leading_axes(instruction, 1); }
AxisLabels pointwise(const Instruction& instruction) { return leading_axes(instruction, kMaxRank); }

AxisLabels linear_pointwise(const Instruction& instruction) {
  AxisLabels labels = pointwise(instruction);
  labels.linear = true;
  return labels;
}

AxisLabels untouched_axes(const Instruction& instruction) {
  return by_position(instruction, [&](int axis) { return keeps_axis(instruction, axis); });
}

bool is_pointwise(const Instruction& instruction) {
  return instruction.primitive->sharding == pointwise || instruction.primitive->sharding == linear_pointwise;
}

}  // namespace hetu
