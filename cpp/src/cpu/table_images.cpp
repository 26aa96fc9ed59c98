#include "cpu/kernels.h"
#include "ops/primitives.h"

namespace hetu::cpu_kernels {

KernelList images_kernels() {
  using enum Layout;
  return {
      {&kConv, prepare_convolution, {ChannelsLast, RowMajor}, {ChannelsLast}},
      {&kConvDataGradient, prepare_convolution, {ChannelsLast, RowMajor}, {ChannelsLast}},
      {&kConvFilterGradient, prepare_convolution, {ChannelsLast}},
      {&kMaxPool, prepare_pool, {ChannelsLast}, {ChannelsLast}},
      {&kAvgPool, prepare_pool, {ChannelsLast}, {ChannelsLast}},
      {&kMaxPoolGradient, prepare_pool_gradient, {ChannelsLast}, {ChannelsLast}},
      {&kAvgPoolGradient, prepare_pool_gradient, {ChannelsLast}, {ChannelsLast}},
      {&kBatchNorm, prepare_batch_norm, {ChannelsLast}, {ChannelsLast}},
      {&kBatchNormGradient, prepare_batch_norm_gradient, {ChannelsLast}, {ChannelsLast}},
  };
}

}  // namespace hetu::cpu_kernels
