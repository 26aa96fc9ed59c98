#include "primitives/primitives.h"

namespace hetu {
namespace {

Values norm_gradient(const Primitive& primitive, const Backward& op) {
  const Value dx =
      op.gradient.graph().emit(primitive, {op.gradient, op[0], op[1], op.output.sibling(1), op.output.sibling(2)},
                               {op[0].type(), op[1].type(), op[2].type()}, op.attributes);
  return {dx, dx.sibling(1), dx.sibling(2)};
}

/// What a gradient primitive computes, given the shapes in which the statistics and the scale broadcast over x. The
/// statistics are found again, since the forward primitive passes no gradient through its own.
Values decomposed_gradient(const Values& inputs, const Shape& statistics, const Shape& parameters, double eps) {
  const Value g = inputs[0];
  const Value centred = inputs[1] - mean_to(inputs[1], statistics);
  const Value inverse_deviation = rsqrt(mean_to(centred * centred, statistics) + eps);
  const Value unit = centred * inverse_deviation;
  const Value scaled = g * reshape(inputs[2], parameters);
  const Value dx =
      (scaled - mean_to(scaled, statistics) - unit * mean_to(scaled * unit, statistics)) * inverse_deviation;
  const auto per_parameter = [&](Value terms) { return reshape(sum_to(terms, parameters), inputs[2].shape()); };
  return {dx, per_parameter(g * unit), per_parameter(g)};
}

Values decomposed_batch_norm_gradient(const Values& inputs, const Attributes& attributes) {
  const Shape channels = along_channels(inputs[2], inputs[1]).shape();
  return decomposed_gradient(inputs, channels, channels, attributes.number("eps"));
}

Values decomposed_layer_norm_gradient(const Values& inputs, const Attributes& attributes) {
  return decomposed_gradient(inputs, collapsed(inputs[1], 1), collapsed(inputs[1], 0), attributes.number("eps"));
}

// cuDNN does not promise to work in place.
bool is_gradient_on_cpu(const Instruction& norm, size_t input) { return input == 0 && norm.origin.device.is_cpu(); }

AxisLabels labels_of_batch_norm(const Instruction& instruction) {
  AxisLabels labels = by_position(instruction, [](int axis) { return axis == 1; });
  std::ranges::replace(labels.inputs, Shape{AxisLabels::kWhole}, Shape{1});
  std::ranges::replace(labels.outputs, Shape{AxisLabels::kWhole}, Shape{1});
  return labels;
}

AxisLabels labels_of_layer_norm(const Instruction& instruction) {
  const Shape x{0, AxisLabels::kWhole};
  const Shape scale{AxisLabels::kWhole};
  const Shape statistic{0};
  if (instruction.is(kLayerNorm)) return {{x, scale, scale}, {x, statistic, statistic}};
  return {{x, x, scale, statistic, statistic}, {x, scale, scale}, true};
}

Values gradient_of_batch_norm(const Backward& op) { return norm_gradient(kBatchNormGradient, op); }

Values gradient_of_layer_norm(const Backward& op) { return norm_gradient(kLayerNormGradient, op); }

}  // namespace

const Primitive kBatchNorm{"batch_norm",         PrimitiveKind::Kernel, gradient_of_batch_norm,
                           labels_of_batch_norm, kMemoryBound,          PrecisionClass::Follows,
                           kOutOfPlace};
const Primitive kLayerNorm{"layer_norm",         PrimitiveKind::Kernel, gradient_of_layer_norm,
                           labels_of_layer_norm, kMemoryBound,          PrecisionClass::Full,
                           kOutOfPlace};
const Primitive kBatchNormGradient{
    "batch_norm_gradient", PrimitiveKind::Kernel,   kNoGradientRule,    labels_of_batch_norm,
    kMemoryBound,          PrecisionClass::Follows, is_gradient_on_cpu, {.decompose = decomposed_batch_norm_gradient}};
const Primitive kLayerNormGradient{
    "layer_norm_gradient", PrimitiveKind::Kernel, kNoGradientRule, labels_of_layer_norm,
    kMemoryBound,          PrecisionClass::Full,  kOutOfPlace,     {.decompose = decomposed_layer_norm_gradient}};

}  // namespace hetu
