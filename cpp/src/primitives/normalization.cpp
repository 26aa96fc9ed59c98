#include "primitives/normalization.h"

#include "primitives/channel_norms.h"
#include "primitives/primitives.h"

namespace hetu {
namespace {

Value emit_norm(const Primitive& primitive, const Values& inputs, const Shape& statistics,
                const Attributes& attributes) {
  const TensorType statistic{inputs[0].dtype(), statistics};
  return inputs[0].graph().emit(primitive, inputs, {inputs[0].type(), statistic, statistic}, attributes);
}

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

Values decomposed_layer_norm_gradient(const Values& inputs, const Attributes& attributes) {
  return decomposed_gradient(inputs, collapsed(inputs[1], 1), collapsed(inputs[1], 0), attributes.number("eps"));
}

/// A layer norm with no scale or bias, that has a row for each group of each sample.
Value standardised_groups(Value x, int64_t groups, double eps) {
  const int64_t rows = Shape{x.shape()[0], groups}.count();
  const Size pixels = x.shape().slice(2).count();
  const int64_t width = groups == x.shape()[1] ? pixels : Size(x.shape().slice(1).count()) / groups;
  const TensorType row{x.dtype(), {width}};
  return emit_norm(kLayerNorm, {reshape(x, {rows, width}), fill(x.graph(), row, 1), fill(x.graph(), row, 0)}, {rows},
                   {{"eps", eps}});
}

Value group_norm_by_rows(Value x, Value scale, Value bias, int64_t groups, double eps) {
  const Value scaled = reshape(standardised_groups(x, groups, eps), x.shape()) * along_channels(scale, x);
  const std::optional<Scalar> offset = constant_of(bias);
  return offset && offset->number == 0 ? scaled : scaled + along_channels(bias, x);
}

Value mean_square(Value x) { return mean_to(x * x, collapsed(x, -1)); }

Values decomposed_rms_norm(const Values& inputs, const Attributes& attributes) {
  const Value square = mean_square(inputs[0]);
  return {inputs[0] * rsqrt(square + attributes.number("eps")) * inputs[1], square};
}

Values decomposed_rms_norm_gradient(const Values& inputs, const Attributes& attributes) {
  const Value g = inputs[0];
  const Value factor = rsqrt(mean_square(inputs[1]) + attributes.number("eps"));
  const Value unit = inputs[1] * factor;
  const Value scaled = g * inputs[2];
  Shape columns = Shape::filled(g.rank(), 1);
  columns[g.rank() - 1] = g.shape().back();
  return {(scaled - unit * mean_to(scaled * unit, factor.shape())) * factor,
          reshape(sum_to(g * unit, columns), inputs[2].shape())};
}

// cuDNN does not promise to work in place.
bool is_first_on_cpu(const Instruction& norm, size_t input) { return input == 0 && norm.origin.device.is_cpu(); }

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

/// The first `axes` of all operands but the vectors, whose gradients are sums over those.
AxisLabels labels_of_samples(const Instruction& instruction, int axes) {
  AxisLabels labels = leading_axes(instruction, axes);
  std::ranges::replace(labels.inputs, Shape{0}, Shape{AxisLabels::kWhole});
  std::ranges::replace(labels.outputs, Shape{0}, Shape{AxisLabels::kWhole});
  labels.sums = instruction.is(kGroupNormGradient) || instruction.is(kRmsNormGradient);
  return labels;
}

AxisLabels labels_of_group_norm(const Instruction& instruction) { return labels_of_samples(instruction, 1); }

AxisLabels labels_of_rms_norm(const Instruction& instruction) {
  return labels_of_samples(instruction, instruction.inputs[0].rank() - 1);
}

Values gradient_of_rms_norm(const Backward& op) {
  const Value dx = op.gradient.graph().emit(kRmsNormGradient, {op.gradient, op[0], op[1], op.output.sibling(1)},
                                            {op[0].type(), op[1].type()}, op.attributes);
  return {dx, dx.sibling(1)};
}

Values gradient_of_channel_norm(const Backward& op) {
  Values gradients = norm_gradient(op.output.made_by(kBatchNorm) ? kBatchNormGradient : kGroupNormGradient, op);
  gradients[0] = add_gradients_of_statistics(gradients[0], op);
  return gradients;
}

Values gradient_of_layer_norm(const Backward& op) { return norm_gradient(kLayerNormGradient, op); }

}  // namespace

const Primitive kBatchNorm{
    "batch_norm", PrimitiveKind::Kernel,   gradient_of_channel_norm, labels_of_batch_norm,
    kMemoryBound, PrecisionClass::Follows, is_first_on_cpu,          {.decompose = spell_out_channel_norm}};
const Primitive kLayerNorm{"layer_norm", PrimitiveKind::Kernel, gradient_of_layer_norm, labels_of_layer_norm,
                           kMemoryBound, PrecisionClass::Full,  is_first_on_cpu};
const Primitive kBatchNormGradient{
    "batch_norm_gradient", PrimitiveKind::Kernel,   kNoGradientRule, labels_of_batch_norm,
    kMemoryBound,          PrecisionClass::Follows, is_first_on_cpu, {.decompose = spell_out_channel_norm_gradient}};
const Primitive kLayerNormGradient{
    "layer_norm_gradient", PrimitiveKind::Kernel, kNoGradientRule, labels_of_layer_norm,
    kMemoryBound,          PrecisionClass::Full,  is_first_on_cpu, {.decompose = decomposed_layer_norm_gradient}};
const Primitive kGroupNorm{
    "group_norm", PrimitiveKind::Kernel,   gradient_of_channel_norm, labels_of_group_norm,
    kMemoryBound, PrecisionClass::Follows, is_first_on_cpu,          {.decompose = spell_out_channel_norm}};
const Primitive kGroupNormGradient{
    "group_norm_gradient", PrimitiveKind::Kernel,   kNoGradientRule, labels_of_group_norm,
    kMemoryBound,          PrecisionClass::Follows, is_first_on_cpu, {.decompose = spell_out_channel_norm_gradient}};
const Primitive kRmsNorm{
    "rms_norm",   PrimitiveKind::Kernel,   gradient_of_rms_norm, labels_of_rms_norm,
    kMemoryBound, PrecisionClass::Follows, is_first_on_cpu,      {.decompose = decomposed_rms_norm}};
const Primitive kRmsNormGradient{
    "rms_norm_gradient", PrimitiveKind::Kernel,   kNoGradientRule, labels_of_rms_norm,
    kMemoryBound,        PrecisionClass::Follows, is_first_on_cpu, {.decompose = decomposed_rms_norm_gradient}};

Value batch_norm(Value x, Value scale, Value bias, double eps) {
  return emit_norm(kBatchNorm, {x, scale, bias}, {x.shape()[1]}, {{"eps", eps}});
}

Value layer_norm(Value x, Value scale, Value bias, double eps) {
  const int64_t rows = x.shape().slice(0, x.rank() - 1).count();
  const Value matrix = reshape(x, {rows, x.shape().back()});
  return reshape(emit_norm(kLayerNorm, {matrix, scale, bias}, {rows}, {{"eps", eps}}), x.shape());
}

Value group_norm(Value x, Value scale, Value bias, int64_t groups, double eps) {
  // With fewer, the work for each channel outweighs that on its pixels.
  constexpr int64_t kFewestPixels = 8;
  const Attributes attributes{{"groups", groups}, {"eps", eps}};
  if (!x.shape().is_known() || x.shape().elements() == 0 || x.shape().slice(2).elements() < kFewestPixels)
    return group_norm_by_rows(x, scale, bias, groups, eps);
  return emit_norm(kGroupNorm, {x, scale, bias}, {x.shape()[0], groups}, attributes);
}

Value rms_norm(Value x, Value scale, double eps) {
  return x.graph().emit(kRmsNorm, {x, scale}, {x.type(), {x.dtype(), collapsed(x, -1)}}, {{"eps", eps}});
}

}  // namespace hetu
