#include "cpu/kernels.h"
#include "ops/primitives.h"

namespace hetu::cpu_kernels {

KernelList attention_kernels() {
  return {
      {&kSoftmax, prepare_softmax},
      {&kSoftmaxGradient, prepare_softmax_gradient},
      {&kCrossEntropy, prepare_cross_entropy},
      {&kCrossEntropyGradient, prepare_cross_entropy_gradient},
  };
}

}  // namespace hetu::cpu_kernels
