#include "primitives/reduction.h"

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

}  // namespace

const Primitive kBatchNorm{"batch_norm", PrimitiveKind::Kernel,
                           [](const Backward& op) { return norm_gradient(kBatchNormGradient, op); }};
const Primitive kLayerNorm{
    .name = "layer_norm",
    .gradient = [](const Backward& op) { return norm_gradient(kLayerNormGradient, op); },
    .precision = PrecisionClass::Full,
};
const Primitive kBatchNormGradient{
    .name = "batch_norm_gradient", .decompose = decomposed_batch_norm_gradient, .may_overwrite = is_gradient_on_cpu};
const Primitive kLayerNormGradient{
    .name = "layer_norm_gradient", .decompose = decomposed_layer_norm_gradient, .precision = PrecisionClass::Full};

}  // namespace hetu
