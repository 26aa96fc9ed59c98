#include "ops/along_axis.h"
#include "ops/window.h"

namespace hetu {
namespace {

Shape pooled_shape(Value x, const Attributes& attributes) {
  require_images(x);
  require_shape(x.shape()[2] > 0 && x.shape()[3] > 0, "{} has no pixels to pool", x);
  return Window(attributes, attributes.list("kernel")).output_shape(x, x.shape()[1]);
}

Value max_pool(Value x, const Attributes& attributes) {
  const Shape shape = pooled_shape(x, attributes);
  return x.graph().emit(kMaxPool, {x}, {{x.dtype(), shape}, {x.dtype(), shape}}, attributes);
}

Value avg_pool(Value x, const Attributes& attributes) {
  return emit(kAvgPool, {x}, pooled_shape(x, attributes), attributes);
}

/// From each window of the images `x`, the pixel at the place that a `kMaxPool` found.
Value pixels_at(Value x, Value places, const Attributes& attributes) {
  const Window window(attributes, attributes.list("kernel"));
  const Shape& shape = places.shape();
  const auto origins = [&](int d) {
    return iota(x.graph(), shape[2 + d], DType::Float64) * static_cast<double>(window.stride[d]) -
           static_cast<double>(window.padding[d]);
  };
  const auto kernel_width = static_cast<double>(window.kernel[1]);
  const Value place = cast(places, DType::Float64);
  const Value down = floor(place / kernel_width);
  const Value row = reshape(origins(0), {shape[2], 1}) + down;
  const Value column = origins(1) + (place - down * kernel_width);
  const Value pixel = cast(row * static_cast<double>(x.shape()[3]) + column, DType::Int64);
  const auto as_planes = [](Value v) {
    return reshape(v, {v.shape().slice(0, 2).elements(), v.shape().slice(2).elements()});
  };
  return reshape(gather_along(as_planes(x), 1, as_planes(pixel)), shape);
}

template <auto Pool>
Value lower_gradient(Lowering& op) {
  require_shape(op[0].shape() == op[1].shape(), "the output {} and its gradient {} must have one shape", op[0], op[1]);
  return vector_jacobian_product(op[2], op[1], [&](Value x) { return Pool(x, op.node.attributes); });
}

Node apply_pool(const Operator& op, std::vector<Node> inputs, const PoolOptions& options, const Site& site) {
  const Attributes window = Window::attributes(op, {.padding = options.padding, .stride = options.stride}, site);
  const Shape kernel{options.kernel.height, options.kernel.width};
  require_argument(kernel[0] > options.padding.height && kernel[1] > options.padding.width, op, site,
                   "the kernel {} must be larger than the padding {}", kernel, window.list("padding"));
  // A float32 must hold each place exactly.
  require_argument(kernel[0] <= (1 << 24) / kernel[1], op, site, "the kernel {} must hold at most 2^24 pixels", kernel);
  return apply(op, std::move(inputs), window.with({"kernel", kernel}), site);
}

const Operator kMaxPoolOp{"max_pool2d", [](Lowering& op) { return max_pool(op[0], op.node.attributes); }};
const Operator kAvgPoolOp{"avg_pool2d", [](Lowering& op) { return avg_pool(op[0], op.node.attributes); }};
const Operator kMaxPoolGradientOp{"max_pool2d_gradient", lower_gradient<max_pool>};
const Operator kAvgPoolGradientOp{"avg_pool2d_gradient", lower_gradient<avg_pool>};

}  // namespace

const Primitive kMaxPool{"max_pool", PrimitiveKind::Kernel, [](const Backward& op) {
  return Values{emit(kMaxPoolGradient, {op.gradient, op.output.sibling(1)}, op[0].shape(), op.attributes)};
}};

const Primitive kMaxPoolGradient{"max_pool_gradient", PrimitiveKind::Kernel, [](const Backward& op) {
  return Values{pixels_at(op.gradient, op[1], op.attributes)};
}};

const Primitive kAvgPool{"avg_pool", PrimitiveKind::Kernel, [](const Backward& op) {
  return Values{emit(kAvgPoolGradient, {op.gradient}, op[0].shape(), op.attributes)};
}};

const Primitive kAvgPoolGradient{"avg_pool_gradient", PrimitiveKind::Kernel,
                                 [](const Backward& op) { return Values{avg_pool(op.gradient, op.attributes)}; }};

Node max_pool2d_op(const Node& x, const PoolOptions& options, const Site& site) {
  return apply_pool(kMaxPoolOp, {x}, options, site);
}

Node avg_pool2d_op(const Node& x, const PoolOptions& options, const Site& site) {
  return apply_pool(kAvgPoolOp, {x}, options, site);
}

Node max_pool2d_gradient_op(const Node& y, const Node& gradient, const Node& x, const PoolOptions& options,
                            const Site& site) {
  return apply_pool(kMaxPoolGradientOp, {y, gradient, x}, options, site);
}

Node avg_pool2d_gradient_op(const Node& y, const Node& gradient, const Node& x, const PoolOptions& options,
                            const Site& site) {
  return apply_pool(kAvgPoolGradientOp, {y, gradient, x}, options, site);
}

}  // namespace hetu
