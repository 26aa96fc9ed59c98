#include "cpu/matmul.h"
#include "ops/cpu_product.h"
#include "ops/primitives.h"

namespace hetu::cpu_kernels {

KernelList products_kernels() {
  using enum Layout;
  return {
      {&kMatmul, prepare_matmul, {Matrix, Matrix, Any}},
      {&kCpuMatmul, prepare_matmul, {Matrix, Matrix, Any}},
      {&kPackMatrix, prepare_pack_matrix, {Matrix}},
      {&kFused, prepare_fused, {Any}, {Any}},
      {&kEmbed, prepare_embed, {Any}, {Any}},
      {&kConcat, prepare_concat, {Any}, {Any}},
  };
}

}  // namespace hetu::cpu_kernels
