#include "kernels/kernels.h"
#include "ops/primitives.h"

namespace hetu::gpu_kernels {

KernelList attention_kernels([[maybe_unused]] const Libraries& libraries) {
  using enum Layout;
  return {
      {&kSoftmax, prepare_softmax},
      {&kSoftmaxGradient, prepare_softmax_gradient},
      {&kCrossEntropy, prepare_cross_entropy},
      {&kCrossEntropyGradient, prepare_cross_entropy_gradient},
  };
}

}  // namespace hetu::gpu_kernels
