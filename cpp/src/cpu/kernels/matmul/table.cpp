#include "cpu/half_precision.h"
#include "cpu/kernels/matmul/matmul.h"
#include "cpu/rewrite/packed_matrix.h"
#include "primitives/inference/packed.h"
#include "primitives/primitives.h"
#include "primitives/tables/pair_products.h"

namespace hetu::cpu_kernels {

KernelList matmul_kernels() {
  using enum Layout;
  return {
      mixed({&kMatmul, prepare_matmul, {Matrix, Matrix, Any}}),
      mixed({&kPackMatrix, prepare_pack_matrix, {Matrix}}),
      {&kPackedMatmul, prepare_packed_matmul},
      {&kByteMatmul, prepare_packed_matmul},
      {&kPackBytes, prepare_pack_bytes, {Any}},
      {&kPairProducts, prepare_pair_products, {RowMajor}, {Rows}},
      {&kPairProductsGradient, prepare_pair_products, {Rows, RowMajor}},
      {&kDequantize, prepare_dequantize},
  };
}

}  // namespace hetu::cpu_kernels
