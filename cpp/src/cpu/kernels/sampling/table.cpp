#include "cpu/half_precision.h"
#include "cpu/kernels/sampling/sampling_kernels.h"
#include "primitives/primitives.h"
#include "primitives/resize.h"

namespace hetu::cpu_kernels {

KernelList sampling_kernels() {
  using enum Layout;
  return {
      widened({&kMaxPool, prepare_pool, {ChannelsLast}, {ChannelsLast}}),
      widened({&kAvgPool, prepare_pool, {ChannelsLast}, {ChannelsLast}}),
      widened({&kMaxPoolGradient, prepare_pool_gradient, {ChannelsLast}, {ChannelsLast}}),
      widened({&kAvgPoolGradient, prepare_pool_gradient, {ChannelsLast}, {ChannelsLast}}),
      mixed({&kResize, prepare_resize, {ChannelsLast}, {ChannelsLast}}),
      mixed({&kResizeGradient, prepare_resize, {ChannelsLast}, {ChannelsLast}}),
  };
}

}  // namespace hetu::cpu_kernels
