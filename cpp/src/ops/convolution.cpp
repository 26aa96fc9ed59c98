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
  require_shape(may_equal(y.size(1), filter.size(0)), "the channels of {} must be as many as the filters {}", y,
                filter);
  const Window window(attributes, filter.shape().slice(2));
  Shape shape{y.shape()[0], Shape{filter.shape()[1], window.groups}.count()};
  for (int d = 0; d < 2; ++d) {
    shape.push_back((y.size(2 + d) - 1) * window.stride[d] + window.reach(d) - 2 * window.padding[d] + extra[d]);
    require_shape(may_fit(0, shape.back()), "no image gives {} with the filters {} and this padding", y, filter);
  }
  return vector_jacobian_product(fill(y.graph(), {y.dtype(), shape}, 0), y,
                                 [&](Value x) { return conv(x, filter, attributes); });
}

void check_output_padding(const Attributes& attributes, size_t /*operands*/) {
  const Shape& extra = attributes.list("output_padding");
  require_value(std::ranges::min(extra) >= 0 && std::ranges::equal(extra, attributes.list("stride"), std::less{}),
                "the output padding {} must be at least 0, and less than the stride {}", extra,
                attributes.list("stride"));
}

const Operator kConvOp{windowed("conv2d", "x, filter"), kMultiplies,
                       [](Lowering& op) { return conv(op[0], op[1], op.attributes); }};

const Operator kConvAddBiasOp{windowed("conv2d_add_bias", "x, filter, bias"), kMultiplies, [](Lowering& op) {
  const Value y = conv(op[0], op[1], op.attributes);
  return y + along_channels(op[2], y);
}};

const Operator kConvTransposeOp{
    windowed("conv2d_transpose", "x, filter", ", output_padding: pair"),
    {.precision = PrecisionClass::Half, .check = check_output_padding},
    [](Lowering& op) { return conv_transpose(op[0], op[1], op.attributes, op.list("output_padding")); }};

const Operator kDataGradientOp{windowed("conv2d_gradient_of_data", "filter, gradient"),
                               [](Lowering& op) { return conv_transpose(op[1], op[0], op.attributes, {0, 0}); }};

const Operator kFilterGradientOp{windowed("conv2d_gradient_of_filter", "x, gradient"), [](Lowering& op) {
  const Value x = op[0];
  const Value gradient = op[1];
  require_images(x);
  require_images(gradient);
  const Window window(op.attributes, {1, 1});
  Shape shape{gradient.shape()[1], x.size(1) / window.groups};
  for (int d = 0; d < 2; ++d) {
    const Size reach = x.size(2 + d) + 2 * window.padding[d] - (gradient.size(2 + d) - 1) * window.stride[d];
    require_shape(may_fit(1, reach), "no filter makes {} from {} with this padding and stride", gradient, x);
    shape.push_back((reach - 1) / window.dilation[d] + 1);
  }
  return vector_jacobian_product(fill(op.graph, {gradient.dtype(), shape}, 0), gradient,
                                 [&](Value filter) { return conv(x, filter, op.attributes); });
}};

}  // namespace

Node conv2d_op(const Node& x, const Node& filter, const ConvOptions& options, const Site& site) {
  return apply(kConvOp, {x, filter}, window_attributes(options), site);
}

Node conv2d_add_bias_op(const Node& x, const Node& filter, const Node& bias, const ConvOptions& options,
                        const Site& site) {
  return apply(kConvAddBiasOp, {x, filter, bias}, window_attributes(options), site);
}

Node conv2d_transpose_op(const Node& x, const Node& filter, const ConvOptions& options, Size2d output_padding,
                         const Site& site) {
  return apply(kConvTransposeOp, {x, filter},
               window_attributes(options).with({"output_padding", pair_of(output_padding)}), site);
}

Node conv2d_gradient_of_data_op(const Node& filter, const Node& gradient, const ConvOptions& options,
                                const Site& site) {
  return apply(kDataGradientOp, {filter, gradient}, window_attributes(options), site);
}

Node conv2d_gradient_of_filter_op(const Node& x, const Node& gradient, const ConvOptions& options, const Site& site) {
  return apply(kFilterGradientOp, {x, gradient}, window_attributes(options), site);
}

}  // namespace hetu
