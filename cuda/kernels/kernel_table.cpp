#include "kernels/kernels.h"
#include "ops/primitives.h"

namespace hetu::gpu_kernels {

std::vector<TableBackend::Entry> kernel_table(const Libraries& libraries) {
  using enum Layout;
  const auto either = [](Libraries::Prepare library, Libraries::Prepare own) {
    return [=](const KernelSpec& spec) {
      Prepared kernel = library(spec);
      return kernel ? std::move(kernel) : own(spec);
    };
  };
  const auto convolution = either(libraries.convolution, prepare_direct_convolution);
  const std::vector<Layout> images{ChannelsLast};
  return {
      {&kFused, prepare_fused, {Any}, {Any}},
      {&kCopy, prepare_copy, {Any}, {Any}},
      {&kEmbed, prepare_embed, {Any}, {Any}},
      {&kConcat, prepare_concat, {Any}, {Any}},
      {&kSum, prepare_sum, {Compact}},
      {&kMatmul, libraries.matmul, {EvenMatrices, EvenMatrices, Any}},
      {&kCsrMatmul, libraries.csr_matmul},
      {&kCheckIds, prepare_check_ids},
      {&kGatherRows, prepare_gather_rows},
      {&kScatterRows, prepare_scatter_rows},
      {&kMergeRows, prepare_merge_rows},
      {&kAssignRows, prepare_assign_rows},
      {&kOneHot, prepare_one_hot},
      {&kConv, convolution, images, images},
      {&kConvDataGradient, convolution, images, images},
      {&kConvFilterGradient, convolution, images, images},
      // cuDNN does not say which of equal maxima gets the gradient, and would need the input kept for it.
      {&kMaxPool, prepare_pool, images, images},
      {&kMaxPoolGradient, prepare_pool_gradient, images, images},
      {&kAvgPool, either(libraries.average_pool, prepare_pool), images, images},
      {&kAvgPoolGradient, prepare_pool_gradient, images, images},
      {&kBatchNorm, either(libraries.batch_norm, prepare_batch_norm), images, images},
      {&kBatchNormGradient, either(libraries.batch_norm, prepare_batch_norm_gradient), images, images},
      {&kLayerNorm, prepare_layer_norm},
      {&kLayerNormGradient, prepare_layer_norm_gradient},
      {&kRandomUniform, prepare_random_uniform},
      {&kSoftmax, prepare_softmax},
      {&kSoftmaxGradient, prepare_softmax_gradient},
      {&kCrossEntropy, prepare_cross_entropy},
      {&kCrossEntropyGradient, prepare_cross_entropy_gradient},
  };
}

}  // namespace hetu::gpu_kernels
