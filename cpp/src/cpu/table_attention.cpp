#include "cpu/attention.h"
#include "cpu/kernels.h"
#include "ops/attention.h"
#include "ops/primitives.h"

namespace hetu::cpu_kernels {

KernelList attention_kernels() {
  using enum Layout;
  return {
      {&kAttention, prepare_attention, {Any}, {Any, RowMajor}},
      {&kAttentionGradient, prepare_attention, {Any}, {Any}},
      {&kAttentionMaskGradient, prepare_attention, {Any}},
      {&kSoftmax, prepare_softmax},
      {&kSoftmaxGradient, prepare_softmax_gradient},
      {&kCrossEntropy, prepare_cross_entropy},
      {&kCrossEntropyGradient, prepare_cross_entropy_gradient},
  };
}

}  // namespace hetu::cpu_kernels
