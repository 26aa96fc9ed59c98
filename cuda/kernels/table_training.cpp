#include "kernels/kernels.h"
#include "ops/primitives.h"

namespace hetu::gpu_kernels {

KernelList training_kernels([[maybe_unused]] const Libraries& libraries) {
  using enum Layout;
  return {
      {&kCopy, prepare_copy, {Any}, {Any}},
  };
}

}  // namespace hetu::gpu_kernels
