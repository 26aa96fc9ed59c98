#include "cpu/half_precision.h"
#include "cpu/kernels/convolution/convolution.h"
#include "cpu/kernels/convolution/tiled_convolution.h"
#include "cpu/rewrite/fused_images.h"

namespace hetu::cpu_kernels {

KernelList convolution_kernels() {
  using enum Layout;
  KernelList kernels{
      mixed({&kPackFilter, prepare_pack_filter}),
      mixed({&kTiledConv, prepare_tiled_convolution, {ChannelsLast}, {ChannelsLast}}),
      mixed({&kTiledFilterGradient, prepare_tiled_filter_gradient, {ChannelsLast}}),
  };
  for (const auto& row : general_convolution_kernels()) kernels.push_back(row);
  return kernels;
}

}  // namespace hetu::cpu_kernels
