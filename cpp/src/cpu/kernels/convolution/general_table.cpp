#include "cpu/half_precision.h"
#include "cpu/kernels/convolution/convolution.h"
#include "primitives/primitives.h"

namespace hetu::cpu_kernels {

KernelList general_convolution_kernels() {
  using enum Layout;
  return {
      mixed({&kConv, prepare_convolution, {ChannelsLast, RowMajor}, {ChannelsLast}}),
      mixed({&kConvDataGradient, prepare_convolution, {ChannelsLast, RowMajor}, {ChannelsLast}}),
      mixed({&kConvFilterGradient, prepare_convolution, {ChannelsLast}}),
  };
}

}  // namespace hetu::cpu_kernels
