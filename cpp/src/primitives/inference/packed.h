// The primitives over packed weights. Their first inputs are a matrix as in packed_layout.h, and its scales,
// f16[tiles, groups, 16], which are empty for 16 and 32 bits. "rows" and "columns" are the matrix's.
#pragma once

#include "graph/typed_graph.h"
#include "primitives/inference/packed_layout.h"

namespace hetu {

/// To the float32 matrix, or with a third input, of checked ids, to those rows.
extern const Primitive kDequantize;

/// (packed, scales, x) to x times the transposed matrix. "inputs" says what becomes of x first.
extern const Primitive kPackedMatmul;
double packed_matmul_flops(const Instruction& instruction);

/// With more rows of x, a GPU gains from widening the weights for its library's matmul.
inline constexpr int kMostPackedRowsOnGpu = 8;

enum class PackedInputs : uint8_t {
  Exact,
  Rounded,  ///< To the weights' kind: to bf16, or for integers to 8 bits with a scale for each group.
};

/// What has the values of the matrix `x`, but for rounding, and whether it has them transposed.
std::pair<Value, bool> matrix_behind(Value x);

/// A matmul with the result as its second factor, or a lookup in it, reads the packed form instead.
Value dequantize(Value packed, Value scales, int64_t rows, int64_t columns, PackedInputs inputs);

/// These give nothing unless the matrix comes from `dequantize`, and for a matmul is transposed.
Value packed_matmul(Value x, Value matrix);
Value packed_rows(Value matrix, Value ids);

}  // namespace hetu
