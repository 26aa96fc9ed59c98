// A matmul by (bytes - zero) * scale, as programs write it by hand and as ONNX's quantized operators come. It is
// computed on the bytes themselves, and their zeros and scales are applied to its result.
#include "core/parallel.h"
#include "cpu/rewrite/packed_matrix.h"
#include "cpu/rewrite/rewrites.h"
#include "graph/ordering.h"
#include "primitives/fused_matmul.h"
#include "primitives/inference/packed.h"
#include "primitives/section.h"

namespace hetu {
namespace {

/// A factor as (signed bytes - zero) * scale, with its inner axis last. The other two are one column, or absent.
struct AffineBytes {
  Value bytes;  ///< int8, or uint8 from which 128 is to be taken.
  Value zero;
  Value scale;
};

/// `x` as one column, if it is the same all along its rows.
Value as_column(Value x) {
  Value source = x;
  bool transposed = false;
  for (; is_swap(source); source = source.operand(0)) transposed = !transposed;
  const int inner = transposed ? 0 : source.rank() - 1;
  if (source.made_by(kFill)) return fill(x.graph(), {x.dtype(), {x.shape()[0], 1}}, constant_of(source).value_or(0));
  if (!source.made_by(kBroadcast) || source.operand(0).shape()[inner] != 1) return {};
  Shape shape = source.shape();
  shape[inner] = 1;
  return reshape(broadcast(source.operand(0), shape), {shape.elements(), 1});
}

std::optional<AffineBytes> as_affine_bytes(Value matrix) {
  const Shape shape = matrix.shape();
  bool transposed = false;
  for (; is_swap(matrix); matrix = matrix.operand(0)) transposed = !transposed;
  if (!transposed && matrix.made_by(kReshape) && matrix.operand(0).rank() > 0 &&
      matrix.operand(0).shape().back() == shape[1]) {
    matrix = matrix.operand(0);
  }
  const auto column_of = [&](Value x) {
    if (x.made_by(kFill)) return as_column(fill(x.graph(), {x.dtype(), shape}, constant_of(x).value_or(0)));
    return as_column(transposed ? swap_axes(x) : x);
  };
  AffineBytes factor;
  if (matrix.made_by(primitive_of(Elementwise::Mul))) {
    const size_t scale = column_of(matrix.operand(1)) ? 1 : 0;
    factor.scale = column_of(matrix.operand(scale));
    if (!factor.scale) return std::nullopt;
    matrix = matrix.operand(1 - scale);
  }
  if (matrix.made_by(primitive_of(Elementwise::Sub))) {
    factor.zero = column_of(matrix.operand(1));
    if (!factor.zero) return std::nullopt;
    matrix = matrix.operand(0);
  }
  if (!matrix.made_by(kCopy)) return std::nullopt;
  const Value bytes = matrix.operand(0);
  if (bytes.dtype() != DType::Int8 && bytes.dtype() != DType::UInt8) return std::nullopt;
  factor.bytes = transposed ? swap_axes(bytes) : reshape(bytes, shape);
  if (bytes.dtype() == DType::UInt8) {
    const Value zero = factor.zero ? factor.zero : fill(bytes.graph(), {DType::Float32, {shape[0], 1}}, 0);
    factor.zero = zero - packed_zero(8);
  }
  return factor;
}

// More terms could overflow a sum in 32 bits.
constexpr int64_t kMostWholeTerms = 1 << 16;

Value multiply_bytes(Value a, const AffineBytes& w) {
  Graph& graph = a.graph();
  const int64_t columns = w.bytes.shape()[0];
  const int64_t inner = w.bytes.shape()[1];
  const int64_t tiles = ceil_div(columns, kTileRows);
  const int64_t groups = ceil_div(inner, kGroupColumns);
  const Value packed = graph.emit(kPackBytes, {w.bytes},
                                  {{DType::Int32, {tiles, groups, 8, kTileRows}},
                                   {DType::Float16, {tiles, groups, kTileRows}},
                                   {DType::Float32, {1, columns}}});
  const TensorType type{DType::Float32, {a.shape()[0], columns}};
  const auto as_row = [&](Value column) { return reshape(column, {1, columns}); };
  const std::optional<AffineBytes> x = inner <= kMostWholeTerms ? as_affine_bytes(a) : std::nullopt;
  Value y;
  if (x) {
    const auto zeros_of = [&](const AffineBytes& factor) {
      return factor.zero ? factor.zero : fill(graph, {DType::Float32, {factor.bytes.shape()[0], 1}}, 0);
    };
    y = graph.emit(kByteMatmul, {packed, packed.sibling(1), x->bytes, zeros_of(*x), zeros_of(w), packed.sibling(2)},
                   {type}, {{"rows", columns}, {"columns", inner}});
    if (x->scale) y = y * x->scale;
  } else {
    y = graph.emit(kPackedMatmul, {packed, packed.sibling(1), a}, {type},
                   {{"rows", columns}, {"columns", inner}, {"inputs", PackedInputs::Exact}});
    if (w.zero) y = y - sum_to(a, {a.shape()[0], 1}) * as_row(w.zero);
  }
  return w.scale ? y * as_row(w.scale) : y;
}

}  // namespace

const Primitive kPackBytes{"pack_bytes", PrimitiveKind::Kernel, kNoGradientRule, unsharded,
                           kMemoryBound, PrecisionClass::Full,  kOutOfPlace};

const Primitive kByteMatmul{"byte_matmul",       PrimitiveKind::Kernel, kNoGradientRule, unsharded,
                            packed_matmul_flops, PrecisionClass::Full,  kOutOfPlace};

void pack_bytes(Graph& graph) {
  const auto holds_bytes = [](const Instruction* each) {
    return each->is(kState) && size_of(each->types[0].dtype) == 1 && each->types[0].shape.rank() == 2;
  };
  if (std::ranges::none_of(graph.order, holds_bytes)) return;
  rewrite(graph, [&](Instruction& instruction) -> Value {
    if (!is_plain_matmul(instruction) || !instruction.origin.device.is_cpu()) return {};
    const Value y = instruction.output();
    if (y.dtype() != DType::Float32 || y.rank() != 2 || y.count() == 0 || instruction.inputs[0].count() == 0) return {};
    const std::optional<AffineBytes> weights = as_affine_bytes(swap_axes(instruction.inputs[1]));
    if (!weights || !under_views(weights->bytes).made_by(kState)) return {};
    return multiply_bytes(instruction.inputs[0], *weights);
  });
  remove_dead(graph);
}

}  // namespace hetu
