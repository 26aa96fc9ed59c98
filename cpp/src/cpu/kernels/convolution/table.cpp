#include "cpu/half_precision.h"
#include "cpu/kernels/convolution/convolution.h"
#include "cpu/rewrite/fused_images.h"
#include "primitives/primitives.h"

namespace hetu::cpu_kernels {

KernelList convolution_kernels() {
  using enum Layout;
  return {
      widened({&kConv, prepare_convolution, {ChannelsLast, RowMajor}, {ChannelsLast}}),
      widened({&kConvDataGradient, prepare_convolution, {ChannelsLast, RowMajor}, {ChannelsLast}}),
      widened({&kConvFilterGradient, prepare_convolution, {ChannelsLast}}),
      widened({&kPackFilter, prepare_pack_filter}),
      widened({&kTiledConv, prepare_tiled_convolution, {ChannelsLast}, {ChannelsLast}}),
      widened({&kTiledFilterGradient, prepare_tiled_filter_gradient, {ChannelsLast}}),
  };
}

}  // namespace hetu::cpu_kernels
