#include "cpu/half_precision.h"
#include "cpu/kernels/normalization/normalization_kernels.h"
#include "cpu/rewrite/fused_norms.h"
#include "primitives/loss.h"
#include "primitives/normalization.h"
#include "primitives/primitives.h"

namespace hetu::cpu_kernels {

KernelList normalization_kernels() {
  using enum Layout;
  const auto of_images = [](const Primitive& primitive, Prepared (*prepare)(const KernelSpec&)) {
    return mixed({&primitive, prepare, {ChannelsLast}, {ChannelsLast}});
  };
  return {
      mixed({&kLayerNorm, prepare_row_norm}),
      mixed({&kRmsNorm, prepare_row_norm}),
      mixed({&kLayerNormGradient, prepare_row_norm_gradient}),
      mixed({&kRmsNormGradient, prepare_row_norm_gradient}),
      mixed({&kAddedNormGradient, prepare_row_norm_gradient}),
      of_images(kBatchNorm, prepare_channel_norm),
      of_images(kGroupNorm, prepare_channel_norm),
      of_images(kNormalise, prepare_channel_norm),
      of_images(kRenormalise, prepare_channel_map),
      of_images(kBatchNormGradient, prepare_channel_norm_gradient),
      of_images(kGroupNormGradient, prepare_channel_norm_gradient),
      of_images(kNormaliseGradient, prepare_channel_norm_gradient),
      {&kSoftmax, prepare_softmax},
      {&kSoftmaxGradient, prepare_softmax_gradient},
      {&kLogSoftmax, prepare_log_softmax},
      {&kLogSoftmaxGradient, prepare_log_softmax_gradient},
      mixed({&kSoftmaxTerms, prepare_softmax_terms}),
      mixed({&kSoftmaxTermsGradient, prepare_softmax_terms_gradient}),
      {&kCrossEntropy, prepare_cross_entropy},
      {&kCrossEntropyGradient, prepare_cross_entropy_gradient},
  };
}

}  // namespace hetu::cpu_kernels
