#include "primitives/inference/packed.h"

#include "core/parallel.h"
#include "graph/ordering.h"
#include "primitives/section.h"

namespace hetu {
namespace {

/// The `kDequantize` of a whole matrix that `x` is, if it is `transposed` or not.
const Instruction* dequantized(Value x, bool transposed) {
  const auto [source, is_transposed] = matrix_behind(x);
  const bool is_whole = source.made_by(kDequantize) && source.producer->inputs.size() == 2;
  return is_whole && is_transposed == transposed ? source.producer : nullptr;
}

/// Each `use` widens the weights anew, or they would stay wide from the forward pass to the backward.
Value widened_weights(const Values& inputs, const Attributes& attributes, Phase use) {
  const Shape shape{attributes.integer("rows"), attributes.integer("columns")};
  return inputs[0].graph().emit(
      kDequantize, {inputs[0], inputs[1]}, {{DType::Float32, shape}},
      {{"rows", shape[0]}, {"columns", shape[1]}, {"inputs", PackedInputs::Exact}, {"use", use}});
}

Value rounded_inputs(Value x, int64_t bits) {
  if (bits > 8) return bits == 16 ? cast(cast(x, DType::BFloat16), DType::Float32) : x;
  const int64_t groups = ceil_div(x.shape()[1], kGroupColumns);
  const Section own(x.shape());
  const Shape padded{x.shape()[0], groups * kGroupColumns};
  const Value grouped = reshape(embed(x, own, padded), {padded[0], groups, kGroupColumns});
  const Value largest = max_to(abs(grouped), {padded[0], groups, 1});
  const Value range = maximum(largest, fill_like(largest, kLeastMagnitude));
  return slice(reshape(round(grouped * (fill_like(range, kLargestInput) / range)) * (range / kLargestInput), padded),
               own);
}

/// Its gradient passes straight through the rounding.
Value by_dense_matmul(const Values& inputs, const Attributes& attributes) {
  Value x = inputs[2];
  if (static_cast<PackedInputs>(attributes.integer("inputs")) == PackedInputs::Rounded)
    x = x + stop_gradient(rounded_inputs(x, inputs[0].shape()[2]) - x);
  // The identity hides the weights' origin.
  return matmul(x, swap_axes(identity(widened_weights(inputs, attributes, Phase::Forward))));
}

Values gradient_of_packed_matmul(const Backward& op) {
  return {{}, {}, matmul(op.gradient, widened_weights(op.inputs, op.attributes, Phase::Backward))};
}

AxisLabels labels_of_packed(const Instruction& instruction) {
  AxisLabels labels = unsharded(instruction);
  if (instruction.inputs.size() < 3) return labels;
  for (int axis = 0; axis + 1 < labels.outputs[0].rank(); ++axis)
    labels.inputs[2][axis] = labels.outputs[0][axis] = axis;
  return labels;
}

// A cost also keeps the wide matrix from being made once and kept.
double dequantize_flops(const Instruction& instruction) {
  return static_cast<double>(instruction.types[0].shape.elements());
}

}  // namespace

double packed_matmul_flops(const Instruction& instruction) {
  return 2 * dequantize_flops(instruction) * static_cast<double>(instruction.attributes.integer("columns"));
}

const Primitive kDequantize{"dequantize",     PrimitiveKind::Kernel, no_gradient, labels_of_packed,
                            dequantize_flops, PrecisionClass::Full,  kOutOfPlace};

const Primitive kPackedMatmul{"packed_matmul",  PrimitiveKind::Kernel, gradient_of_packed_matmul,
                              labels_of_packed, packed_matmul_flops,   PrecisionClass::Full,
                              kOutOfPlace};

std::pair<Value, bool> matrix_behind(Value x) {
  const auto keeps_values = [](Value each) {
    if (each.made_by(kCopy)) return is_floating(each.dtype());
    // Front ends multiply a table by 1 to give it a dense gradient.
    if (each.made_by(primitive_of(Elementwise::Mul))) {
      const std::optional<Scalar> factor = constant_of(under_views(each.operand(1)));
      return factor && factor->number == 1 && each.operand(0).shape() == each.shape();
    }
    return is_swap(each) || each.made_by(kStopGradient);
  };
  bool transposed = false;
  for (; x.rank() == 2 && keeps_values(x); x = x.operand(0)) transposed = transposed != is_swap(x);
  return {x, transposed};
}

Value dequantize(Value packed, Value scales, int64_t rows, int64_t columns, PackedInputs inputs) {
  const int64_t bits = packed.rank() == 4 ? packed.shape()[2] : 0;
  const int64_t tiles = ceil_div(rows, kTileRows);
  const int64_t groups = ceil_div(columns, kGroupColumns);
  require_shape((bits == 4 || bits == 8 || bits == 16 || bits == 32) &&
                    packed.type() == TensorType{DType::Int32, {tiles, groups, bits, kTileRows}},
                "a packed matrix of {} by {} must be i32[{},{},bits,{}] with 4, 8, 16 or 32 bits, but is {}", rows,
                columns, tiles, groups, kTileRows, packed);
  const TensorType scale_type{DType::Float16, {tiles, bits <= 8 ? groups : 0, kTileRows}};
  require_shape(scales.type() == scale_type, "the scales of {} must be {}, but are {}", packed, scale_type, scales);
  return packed.graph().emit(kDequantize, {packed, scales}, {{DType::Float32, {rows, columns}}},
                             {{"rows", rows}, {"columns", columns}, {"inputs", inputs}});
}

Value packed_matmul(Value x, Value matrix) {
  const Instruction* source = dequantized(matrix, true);
  if (source == nullptr || x.dtype() != DType::Float32) return {};
  const Values inputs{source->inputs[0], source->inputs[1], x};
  if (!x.graph().origin.device.is_cpu() && x.shape()[0] > kMostPackedRowsOnGpu)
    return by_dense_matmul(inputs, source->attributes);
  return x.graph().emit(kPackedMatmul, inputs, {{DType::Float32, {x.shape()[0], matrix.shape()[1]}}},
                        source->attributes);
}

Value packed_rows(Value matrix, Value ids) {
  const Instruction* source = dequantized(matrix, false);
  if (source == nullptr) return {};
  const Value rows =
      ids.graph().emit(kDequantize, {source->inputs[0], source->inputs[1], ids},
                       {{DType::Float32, ids.shape().followed_by({matrix.shape()[1]})}}, source->attributes);
  return cast(rows, matrix.dtype());
}

}  // namespace hetu
