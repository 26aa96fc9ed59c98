#include <algorithm>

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

/// The adjoint of a convolution, with `extra` rows and columns that its stride would have left over.
Value conv_transpose(Value y, Value filter, const Attributes& attributes, const Shape& extra) {
  require_images(filter);
  require_images(y);
  require_shape(y.shape()[1] == filter.shape()[0], "the channels of {} must be as many as the filters {}", y, filter);
  const Window window(attributes, filter.shape().slice(2));
  Shape shape{y.shape()[0], Shape{filter.shape()[1], window.groups}.elements()};
  for (int d = 0; d < 2; ++d) {
    shape.push_back((y.shape()[2 + d] - 1) * window.stride[d] + window.reach(d) - 2 * window.padding[d] + extra[d]);
    require_shape(shape.back() >= 0, "no image gives {} with the filters {} and this padding", y, filter);
  }
  return vector_jacobian_product(fill(y.graph(), {y.dtype(), shape}, 0), y,
                                 [&](Value x) { return conv(x, filter, attributes); });
}

const Operator kConvOp{"conv2d", [](Lowering& op) { return conv(op[0], op[1], op.node.attributes); }};

const Operator kConvAddBiasOp{"conv2d_add_bias", [](Lowering& op) {
  const Value y = conv(op[0], op[1], op.node.attributes);
  return y + along_channels(op[2], y);
}};

const Operator kConvTransposeOp{"conv2d_transpose", [](Lowering& op) {
  return conv_transpose(op[0], op[1], op.node.attributes, op.list("output_padding"));
}};

const Operator kDataGradientOp{"conv2d_gradient_of_data",
                               [](Lowering& op) { return conv_transpose(op[1], op[0], op.node.attributes, {0, 0}); }};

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

Node conv2d_add_bias_op(const Node& x, const Node& filter, const Node& bias, const ConvOptions& options,
                        const Site& site) {
  return apply(kConvAddBiasOp, {x, filter, bias}, Window::attributes(kConvAddBiasOp, options, site), site);
}

Node conv2d_transpose_op(const Node& x, const Node& filter, const ConvOptions& options, Size2d output_padding,
                         const Site& site) {
  const Attributes window = Window::attributes(kConvTransposeOp, options, site);
  const Shape extra{output_padding.height, output_padding.width};
  require_argument(std::ranges::min(extra) >= 0 && std::ranges::equal(extra, window.list("stride"), std::less{}),
                   kConvTransposeOp, site, "the output padding {} must be at least 0, and less than the stride {}",
                   extra, window.list("stride"));
  return apply(kConvTransposeOp, {x, filter}, window.with({"output_padding", extra}), site);
}

Node conv2d_gradient_of_data_op(const Node& filter, const Node& gradient, const ConvOptions& options,
                                const Site& site) {
  return apply(kDataGradientOp, {filter, gradient}, Window::attributes(kDataGradientOp, options, site), site);
}

Node conv2d_gradient_of_filter_op(const Node& x, const Node& gradient, const ConvOptions& options, const Site& site) {
  return apply(kFilterGradientOp, {x, gradient}, Window::attributes(kFilterGradientOp, options, site), site);
}

}  // namespace hetu
