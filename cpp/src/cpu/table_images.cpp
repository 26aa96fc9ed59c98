#include "cpu/convolution.h"
#include "cpu/normalization.h"
#include "ops/fused_images.h"
#include "ops/primitives.h"

namespace hetu::cpu_kernels {

KernelList images_kernels() {
  using enum Layout;
  return {
      {&kConv, prepare_convolution, {ChannelsLast, RowMajor}, {ChannelsLast}},
      {&kConvDataGradient, prepare_convolution, {ChannelsLast, RowMajor}, {ChannelsLast}},
      {&kConvFilterGradient, prepare_convolution, {ChannelsLast}},
      {&kPackFilter, prepare_pack_filter},
      {&kTiledConv, prepare_tiled_convolution, {ChannelsLast}, {ChannelsLast}},
      {&kTiledFilterGradient, prepare_tiled_filter_gradient, {ChannelsLast}},
      {&kMaxPool, prepare_pool, {ChannelsLast}, {ChannelsLast}},
      {&kAvgPool, prepare_pool, {ChannelsLast}, {ChannelsLast}},
      {&kMaxPoolGradient, prepare_pool_gradient, {ChannelsLast}, {ChannelsLast}},
      {&kAvgPoolGradient, prepare_pool_gradient, {ChannelsLast}, {ChannelsLast}},
      {&kBatchNorm, prepare_batch_norm, {ChannelsLast}, {ChannelsLast}},
      {&kBatchNormGradient, prepare_batch_norm_gradient, {ChannelsLast}, {ChannelsLast}},
      {&kBatchStatistics, prepare_batch_statistics, {ChannelsLast}},
      {&kNormalise, prepare_normalise, {ChannelsLast}, {ChannelsLast}},
  };
}

}  // namespace hetu::cpu_kernels
