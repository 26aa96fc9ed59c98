#include "cpu/reduction.h"
#include "ops/primitives.h"

namespace hetu::cpu_kernels {

KernelList math_kernels() {
  using enum Layout;
  return {
      {&kSum, prepare_sum, {Compact}},           {&kMax, prepare_max, {Compact}},
      {&kLayerNorm, prepare_layer_norm},         {&kLayerNormGradient, prepare_layer_norm_gradient},
      {&kRandomUniform, prepare_random_uniform},
  };
}

}  // namespace hetu::cpu_kernels
