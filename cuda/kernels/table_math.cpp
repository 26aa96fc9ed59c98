#include "kernels/arithmetic.h"
#include "ops/integer.h"
#include "ops/loss.h"
#include "ops/primitives.h"

namespace hetu::gpu_kernels {

KernelList math_kernels([[maybe_unused]] const Libraries& libraries) {
  using enum Layout;
  return {
      {&kSum, prepare_sum, {Compact}},           {&kMax, prepare_max, {Compact}},
      {&kSoftmaxTerms, prepare_softmax_terms},   {&kIntegerArithmetic, prepare_integer_arithmetic},
      {&kLayerNorm, prepare_layer_norm},         {&kLayerNormGradient, prepare_layer_norm_gradient},
      {&kRandomUniform, prepare_random_uniform},
  };
}

}  // namespace hetu::gpu_kernels
