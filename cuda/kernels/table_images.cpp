#include "kernels/half_width.h"
#include "kernels/kernels.h"
#include "ops/primitives.h"

namespace hetu::gpu_kernels {

KernelList images_kernels([[maybe_unused]] const Libraries& libraries) {
  using enum Layout;
  const auto convolution = either_in_any_width(libraries.convolution, prepare_direct_convolution);
  const std::vector<Layout> images{ChannelsLast};
  return {
      {&kConv, convolution, images, images},
      {&kConvDataGradient, convolution, images, images},
      {&kConvFilterGradient, convolution, images, images},
      // cuDNN does not say which of equal maxima gets the gradient, and would need the input kept for it.
      {&kMaxPool, prepare_pool, images, images},
      {&kAvgPool, either(libraries.average_pool, prepare_pool), images, images},
      {&kMaxPoolGradient, prepare_pool_gradient, images, images},
      {&kAvgPoolGradient, prepare_pool_gradient, images, images},
      {&kBatchNorm, either(libraries.batch_norm, prepare_batch_norm), images, images},
      {&kBatchNormGradient, either(libraries.batch_norm, prepare_batch_norm_gradient), images, images},
  };
}

}  // namespace hetu::gpu_kernels
