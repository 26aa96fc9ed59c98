#include <algorithm>

#include "ops/window_attributes.h"
#include "primitives/primitives.h"
#include "primitives/window.h"

namespace hetu {
namespace {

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

Node conv2d_op(const Node& x, const Node& filter, const ConvOptions& options, const Site& site) {
  return apply(kConvOp, {x, filter}, window_attributes(kConvOp, options, site), site);
}

Node conv2d_add_bias_op(const Node& x, const Node& filter, const Node& bias, const ConvOptions& options,
                        const Site& site) {
  return apply(kConvAddBiasOp, {x, filter, bias}, window_attributes(kConvAddBiasOp, options, site), site);
}

Node conv2d_transpose_op(const Node& x, const Node& filter, const ConvOptions& options, Size2d output_padding,
                         const Site& site) {
  const Attributes window = window_attributes(kConvTransposeOp, options, site);
  const Shape extra{output_padding.height, output_padding.width};
  require_argument(std::ranges::min(extra) >= 0 && std::ranges::equal(extra, window.list("stride"), std::less{}),
                   kConvTransposeOp, site, "the output padding {} must be at least 0, and less than the stride {}",
                   extra, window.list("stride"));
  return apply(kConvTransposeOp, {x, filter}, window.with({"output_padding", extra}), site);
}

Node conv2d_gradient_of_data_op(const Node& filter, const Node& gradient, const ConvOptions& options,
                                const Site& site) {
  return apply(kDataGradientOp, {filter, gradient}, window_attributes(kDataGradientOp, options, site), site);
}

Node conv2d_gradient_of_filter_op(const Node& x, const Node& gradient, const ConvOptions& options, const Site& site) {
  return apply(kFilterGradientOp, {x, gradient}, window_attributes(kFilterGradientOp, options, site), site);
}

}  // namespace hetu
