#include "kernels/kernels.h"
#include "ops/primitives.h"

namespace hetu::gpu_kernels {

KernelList products_kernels([[maybe_unused]] const Libraries& libraries) {
  using enum Layout;
  return {
      {&kMatmul, libraries.matmul, {EvenMatrices, EvenMatrices, Any}},
      {&kFused, prepare_fused, {Any}, {Any}},
      {&kEmbed, prepare_embed, {Any}, {Any}},
      {&kConcat, prepare_concat, {Any}, {Any}},
  };
}

}  // namespace hetu::gpu_kernels
