#include "cpu/half_precision.h"
#include "cpu/kernels/normalization/normalization_kernels.h"
#include "cpu/rewrite/fused_norms.h"
#include "primitives/loss.h"
#include "primitives/primitives.h"

namespace hetu::cpu_kernels {

KernelList normalization_kernels() {
  using enum Layout;
  return {
      {&kLayerNorm, prepare_layer_norm},
      {&kLayerNormGradient, prepare_layer_norm_gradient},
      {&kBatchNorm, prepare_batch_norm, {ChannelsLast}, {ChannelsLast}},
      {&kBatchNormGradient, prepare_batch_norm_gradient, {ChannelsLast}, {ChannelsLast}},
      {&kBatchStatistics, prepare_batch_statistics, {ChannelsLast}},
      widened({&kNormalise, prepare_normalise, {ChannelsLast}, {ChannelsLast}}),
      {&kSoftmax, prepare_softmax},
      {&kSoftmaxGradient, prepare_softmax_gradient},
      {&kCrossEntropy, prepare_cross_entropy},
      {&kCrossEntropyGradient, prepare_cross_entropy_gradient},
  };
}

}  // namespace hetu::cpu_kernels
