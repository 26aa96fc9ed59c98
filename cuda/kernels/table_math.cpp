#include "kernels/reduction.h"
#include "ops/primitives.h"

namespace hetu::gpu_kernels {

KernelList math_kernels([[maybe_unused]] const Libraries& libraries) {
  using enum Layout;
  return {
      {&kSum, prepare_sum, {Compact}},           {&kMax, prepare_max, {Compact}},
      {&kLayerNorm, prepare_layer_norm},         {&kLayerNormGradient, prepare_layer_norm_gradient},
      {&kRandomUniform, prepare_random_uniform},
  };
}

}  // namespace hetu::gpu_kernels
