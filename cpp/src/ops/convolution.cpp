#include "ops/primitives.h"
#include "ops/window.h"

namespace hetu {
namespace {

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

Value data_gradient(Value gradient, Value filter, const Shape& shape, const Attributes& attributes) {
  return emit(kConvDataGradient, {gradient, filter}, shape, attributes);
}

Value filter_gradient(Value x, Value gradient, const Shape& shape, const Attributes& attributes) {
  return emit(kConvFilterGradient, {x, gradient}, shape, attributes);
}

double flops(const Shape& y, const Shape& filter) {
  return 2 * static_cast<double>(y.elements()) * static_cast<double>(filter.slice(1).elements());
}

const Operator kConvOp{"conv2d", [](Lowering& op) { return conv(op[0], op[1], op.node.attributes); }};

const Operator kDataGradientOp{"conv2d_gradient_of_data", [](Lowering& op) {
  const Value filter = op[0];
  const Value gradient = op[1];
  require_images(filter);
  require_images(gradient);
  const Window window(op.node.attributes, filter.shape().slice(2));
  Shape shape{gradient.shape()[0], Shape{filter.shape()[1], window.groups}.elements()};
  for (int d = 0; d < 2; ++d) {
    shape.push_back((gradient.shape()[2 + d] - 1) * window.stride[d] + window.reach(d) - 2 * window.padding[d]);
    require_shape(shape.back() >= 0, "no image gives {} with the filters {} and this padding", gradient, filter);
  }
  return vector_jacobian_product(fill(op.graph, {gradient.dtype(), shape}, 0), gradient,
                                 [&](Value x) { return conv(x, filter, op.node.attributes); });
}};

const Operator kFilterGradientOp{"conv2d_gradient_of_filter", [](Lowering& op) {
  const Value x = op[0];
  const Value gradient = op[1];
  require_images(x);
  require_images(gradient);
  const Window window(op.node.attributes, {1, 1});
  Shape shape{gradient.shape()[1], x.shape()[1] / window.groups};
  for (int d = 0; d < 2; ++d) {
    const int64_t reach = x.shape()[2 + d] + 2 * window.padding[d] - (gradient.shape()[2 + d] - 1) * window.stride[d];
    require_shape(reach >= 1, "no filter makes {} from {} with this padding and stride", gradient, x);
    shape.push_back((reach - 1) / window.dilation[d] + 1);
  }
  return vector_jacobian_product(fill(op.graph, {gradient.dtype(), shape}, 0), gradient,
                                 [&](Value filter) { return conv(x, filter, op.node.attributes); });
}};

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
};

const Primitive kConvDataGradient{
    .name = "conv_data_gradient",
    .gradient =
        [](const Backward& op) {
  return Values{conv(op.gradient, op[1], op.attributes),
                filter_gradient(op.gradient, op[0], op[1].shape(), op.attributes)};
},
    .flops = [](const Instruction& op) { return flops(op.inputs[0].shape(), op.inputs[1].shape()); },
};

const Primitive kConvFilterGradient{
    .name = "conv_filter_gradient",
    .gradient =
        [](const Backward& op) {
  return Values{data_gradient(op[1], op.gradient, op[0].shape(), op.attributes),
                conv(op[0], op.gradient, op.attributes)};
},
    .flops = [](const Instruction& op) { return flops(op.inputs[1].shape(), op.types[0].shape); },
};

Node conv2d_op(const Node& x, const Node& filter, const ConvOptions& options, const Site& site) {
  return apply(kConvOp, {x, filter}, Window::attributes(kConvOp, options, site), site);
}

Node conv2d_gradient_of_data_op(const Node& filter, const Node& gradient, const ConvOptions& options,
                                const Site& site) {
  return apply(kDataGradientOp, {filter, gradient}, Window::attributes(kDataGradientOp, options, site), site);
}

Node conv2d_gradient_of_filter_op(const Node& x, const Node& gradient, const ConvOptions& options, const Site& site) {
  return apply(kFilterGradientOp, {x, gradient}, Window::attributes(kFilterGradientOp, options, site), site);
}

}  // namespace hetu
