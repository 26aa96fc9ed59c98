#include "primitives/resize.h"

#include "graph/axis_labels.h"
#include "primitives/along_axis.h"
#include "primitives/primitives.h"

namespace hetu {
namespace {

/// Resizes the first of four axes. Each line is gathered from one or two of the input's.
Value resample(Value x, int64_t size, Interpolation mode) {
  if (size == x.shape()[0]) return x;
  const Value line = iota(x.graph(), size, DType::Float64);
  const Value position = maximum(source_position(line, x.shape()[0], size, mode), fill_like(line, 0));
  const Value before = floor(position);
  const Value first = gather_rows(x, cast(before, DType::Int64));
  if (mode == Interpolation::Nearest) return first;
  const Value after = minimum(before + 1, fill_like(before, static_cast<double>(x.shape()[0] - 1)));
  const Value share = reshape(cast(position - before, x.dtype()), {size, 1, 1, 1});
  return first * (1 - share) + gather_rows(x, cast(after, DType::Int64)) * share;
}

Value resized_by_gathering(Value x, const Shape& size, Interpolation mode) {
  const Shape& shape = x.shape();
  if (mode == Interpolation::Nearest && size[0] % shape[2] == 0 && size[1] % shape[3] == 0) {
    // Whole factors only repeat pixels. Channels come last, as the convolutions around it keep them.
    const Value pixels = reshape(transpose(x, {0, 2, 3, 1}), {shape[0], shape[2], 1, shape[3], 1, shape[1]});
    const Value repeated =
        broadcast(pixels, {shape[0], shape[2], size[0] / shape[2], shape[3], size[1] / shape[3], shape[1]});
    return transpose(reshape(repeated, {shape[0], size[0], size[1], shape[1]}), {0, 3, 1, 2});
  }
  const Value by_columns = resample(transpose(x, {3, 0, 2, 1}), size[1], mode);
  const Value by_rows = resample(transpose(by_columns, {2, 1, 0, 3}), size[0], mode);
  return transpose(by_rows, {1, 3, 0, 2});
}

Interpolation interpolation_of(const Attributes& attributes) {
  return static_cast<Interpolation>(attributes.integer("mode"));
}

Value emit_resize(const Primitive& primitive, Value x, const Shape& size, Interpolation mode) {
  return emit(primitive, {x}, x.shape().slice(0, 2).followed_by(size), {{"size", size}, {"mode", mode}});
}

Values decompose_resize(const Values& inputs, const Attributes& attributes) {
  return {resized_by_gathering(inputs[0], attributes.list("size"), interpolation_of(attributes))};
}

Values decompose_resize_gradient(const Values& inputs, const Attributes& attributes) {
  const Value gradient = inputs[0];
  const TensorType type{gradient.dtype(), gradient.shape().slice(0, 2).followed_by(attributes.list("size"))};
  return {vector_jacobian_product(fill(gradient.graph(), type, 0), gradient, [&](Value x) {
    return resized_by_gathering(x, gradient.shape().slice(2), interpolation_of(attributes));
  })};
}

Values gradient_of_resize(const Backward& op) {
  const Primitive& transposed = op.output.made_by(kResize) ? kResizeGradient : kResize;
  return {emit_resize(transposed, op.gradient, op[0].shape().slice(2), interpolation_of(op.attributes))};
}

AxisLabels labels_of_resize(const Instruction& instruction) { return leading_axes(instruction, 2); }

}  // namespace

const Primitive kResize{"resize",     PrimitiveKind::Kernel,   gradient_of_resize, labels_of_resize,
                        kMemoryBound, PrecisionClass::Follows, kOutOfPlace,        {.decompose = decompose_resize}};

const Primitive kResizeGradient{
    "resize_gradient", PrimitiveKind::Kernel,   gradient_of_resize, labels_of_resize,
    kMemoryBound,      PrecisionClass::Follows, kOutOfPlace,        {.decompose = decompose_resize_gradient}};

Value resize(Value x, const Shape& size, Interpolation mode) {
  if (size == x.shape().slice(2)) return x;
  const bool has_primitive = x.dtype() == DType::Float32 && x.shape().elements() > 0;
  return has_primitive ? emit_resize(kResize, x, size, mode) : resized_by_gathering(x, size, mode);
}

}  // namespace hetu
