#include "primitives/primitives.h"
#include "primitives/window.h"

namespace hetu {

Value conv(Value x, Value filter, const Attributes& attributes) {
  require_images(x);
  require_images(filter);
  const Window window(attributes, filter.shape().slice(2));
  const int64_t groups = window.groups;
  require_shape(
      x.shape()[1] % groups == 0 && x.shape()[1] / groups == filter.shape()[1] && filter.shape()[0] % groups == 0,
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

}  // namespace

// The three are the same bilinear form, solved for each of its tensors, so they differentiate into one another.
const Primitive kConv{
    .name = "conv",
    .gradient =
        [](const Backward& op) {
  return Values{data_gradient(op.gradient, op[1], op[0].shape(), op.attributes),
                filter_gradient(op[0], op.gradient, op[1].shape(), op.attributes)};
},
    .flops = [](const Instruction& op) { return flops(op.types[0].shape, op.inputs[1].shape()); },
    .precision = PrecisionClass::Half,
};

const Primitive kConvDataGradient{
    .name = "conv_data_gradient",
    .gradient =
        [](const Backward& op) {
  return Values{conv(op.gradient, op[1], op.attributes),
                filter_gradient(op.gradient, op[0], op[1].shape(), op.attributes)};
},
    .flops = [](const Instruction& op) { return flops(op.inputs[0].shape(), op.inputs[1].shape()); },
    .precision = PrecisionClass::Half,
};

const Primitive kConvFilterGradient{
    .name = "conv_filter_gradient",
    .gradient =
        [](const Backward& op) {
  return Values{data_gradient(op[1], op.gradient, op[0].shape(), op.attributes),
                conv(op[0], op.gradient, op.attributes)};
},
    .flops = [](const Instruction& op) { return flops(op.inputs[1].shape(), op.types[0].shape); },
    .precision = PrecisionClass::Half,
};

}  // namespace hetu
