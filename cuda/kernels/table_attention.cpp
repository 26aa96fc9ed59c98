#include "kernels/attention.h"
#include "kernels/kernels.h"
#include "ops/attention.h"
#include "ops/primitives.h"

namespace hetu::gpu_kernels {

KernelList attention_kernels(const Libraries& libraries) {
  using enum Layout;
  const auto attention = either(libraries.attention, prepare_attention);
  return {
      {&kAttention, attention, {Any}, {Any, RowMajor}},
      {&kAttentionGradient, attention, {Any}, {Any}},
      {&kAttentionMaskGradient, prepare_attention, {Any}},
      {&kSoftmax, prepare_softmax},
      {&kSoftmaxGradient, prepare_softmax_gradient},
      {&kCrossEntropy, prepare_cross_entropy},
      {&kCrossEntropyGradient, prepare_cross_entropy_gradient},
  };
}

}  // namespace hetu::gpu_kernels
