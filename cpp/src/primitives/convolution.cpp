#include "primitives/primitives.h"
#include "primitives/window.h"

namespace hetu {

Value conv(Value x, Value filter, const Attributes& attributes) {
  require_images(x);
  require_images(filter);
  const Window window(attributes, filter.shape().slice(2));
  const int64_t groups = window.groups;
  require_shape(may_equal(x.size(1) % groups, 0) && may_equal(x.size(1) / groups, filter.size(1)) &&
                    may_equal(filter.size(0) % groups, 0),
                "cannot convolve {} with the filters {}. In each of {} group(s), the channels (axis 1) must be equal "
                "and the filters equally many",
                x, filter, groups);
  return emit(kConv, {x, filter}, window.output_shape(x, filter.shape()[0]), attributes);
}

namespace {

Value data_gradient(Value gradient, Value filter, const Shape& shape, const Attributes& attributes) {
  return emit(kConvDataGradient, {gradient, filter}, shape, attributes);
}

Value filter_gradient(Value x, Value gradient, const Shape& shape, const Attributes& attributes) {
  return emit(kConvFilterGradient, {x, gradient}, shape, attributes);
}

double flops(const Shape& y, const Shape& filter) {
  return 2 * static_cast<double>(y.elements()) * static_cast<double>(filter.slice(1).elements());
}

AxisLabels labels_of_convolution(const Instruction& instruction) {
  const bool grouped = instruction.attributes.integer("groups") > 1;
  const int64_t in = grouped ? AxisLabels::kWhole : 1;
  const int64_t out = grouped ? AxisLabels::kWhole : 2;
  const Shape x{0, in, AxisLabels::kWhole, AxisLabels::kWhole};
  const Shape filter{out, in, AxisLabels::kWhole, AxisLabels::kWhole};
  const Shape y{0, out, AxisLabels::kWhole, AxisLabels::kWhole};
  if (instruction.is(kConv)) return {{x, filter}, {y}, true};
  if (instruction.is(kConvDataGradient)) return {{y, filter}, {x}, true};
  return {{x, y}, {filter}, true};
}

Values gradient_of_conv(const Backward& op) {
  return Values{data_gradient(op.gradient, op[1], op[0].shape(), op.attributes),
                filter_gradient(op[0], op.gradient, op[1].shape(), op.attributes)};
}

double flops_of_conv(const Instruction& op) { return flops(op.types[0].shape, op.inputs[1].shape()); }

Values gradient_of_conv_data_gradient(const Backward& op) {
  return Values{conv(op.gradient, op[1], op.attributes),
                filter_gradient(op.gradient, op[0], op[1].shape(), op.attributes)};
}

double flops_of_conv_data_gradient(const Instruction& op) { return flops(op.inputs[0].shape(), op.inputs[1].shape()); }

Values gradient_of_conv_filter_gradient(const Backward& op) {
  return Values{data_gradient(op[1], op.gradient, op[0].shape(), op.attributes),
                conv(op[0], op.gradient, op.attributes)};
}

double flops_of_conv_filter_gradient(const Instruction& op) { return flops(op.inputs[1].shape(), op.types[0].shape); }

}  // namespace

// The three are the same bilinear form, solved for each of its tensors, so they differentiate into one another.
const Primitive kConv{"conv",        PrimitiveKind::Kernel, gradient_of_conv, labels_of_convolution,
                      flops_of_conv, PrecisionClass::Half,  kOutOfPlace};

const Primitive kConvDataGradient{"conv_data_gradient",
                                  PrimitiveKind::Kernel,
                                  gradient_of_conv_data_gradient,
                                  labels_of_convolution,
                                  flops_of_conv_data_gradient,
                                  PrecisionClass::Half,
                                  kOutOfPlace};

const Primitive kConvFilterGradient{"conv_filter_gradient",
                                    PrimitiveKind::Kernel,
                                    gradient_of_conv_filter_gradient,
                                    labels_of_convolution,
                                    flops_of_conv_filter_gradient,
                                    PrecisionClass::Half,
                                    kOutOfPlace};

}  // namespace hetu
