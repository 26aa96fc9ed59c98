#include "primitives/along_axis.h"
#include "primitives/window.h"

namespace hetu {
namespace {

Shape pooled_shape(Value x, const Attributes& attributes) {
  require_images(x);
  require_shape(x.size(2) != 0 && x.size(3) != 0, "{} has no pixels to pool", x);
  return Window(attributes, attributes.list("kernel")).output_shape(x, x.shape()[1]);
}

}  // namespace

Value max_pool(Value x, const Attributes& attributes) {
  const Shape shape = pooled_shape(x, attributes);
  return x.graph().emit(kMaxPool, {x}, {{x.dtype(), shape}, {x.dtype(), shape}}, attributes);
}

Value avg_pool(Value x, const Attributes& attributes) {
  return emit(kAvgPool, {x}, pooled_shape(x, attributes), attributes);
}

namespace {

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

AxisLabels labels_of_pooling(const Instruction& instruction) { return leading_axes(instruction, 2); }

Values gradient_of_max_pool(const Backward& op) {
  return Values{emit(kMaxPoolGradient, {op.gradient, op.output.sibling(1)}, op[0].shape(), op.attributes)};
}

Values gradient_of_max_pool_gradient(const Backward& op) {
  return Values{pixels_at(op.gradient, op[1], op.attributes)};
}

Values gradient_of_avg_pool(const Backward& op) {
  return Values{emit(kAvgPoolGradient, {op.gradient}, op[0].shape(), op.attributes)};
}

Values gradient_of_avg_pool_gradient(const Backward& op) { return Values{avg_pool(op.gradient, op.attributes)}; }

}  // namespace

const Primitive kMaxPool{"max_pool",   PrimitiveKind::Kernel,   gradient_of_max_pool, labels_of_pooling,
                         kMemoryBound, PrecisionClass::Follows, kOutOfPlace};

const Primitive kMaxPoolGradient{"max_pool_gradient", PrimitiveKind::Kernel, gradient_of_max_pool_gradient,
                                 labels_of_pooling,   kMemoryBound,          PrecisionClass::Follows,
                                 kOutOfPlace};

const Primitive kAvgPool{"avg_pool",   PrimitiveKind::Kernel,   gradient_of_avg_pool, labels_of_pooling,
                         kMemoryBound, PrecisionClass::Follows, kOutOfPlace};

const Primitive kAvgPoolGradient{"avg_pool_gradient", PrimitiveKind::Kernel, gradient_of_avg_pool_gradient,
                                 labels_of_pooling,   kMemoryBound,          PrecisionClass::Follows,
                                 kOutOfPlace};

}  // namespace hetu
