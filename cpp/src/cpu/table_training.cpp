#include "cpu/kernels.h"
#include "ops/primitives.h"

namespace hetu::cpu_kernels {

KernelList training_kernels() {
  using enum Layout;
  return {
      {&kCopy, prepare_copy, {Any}, {Any}},
  };
}

}  // namespace hetu::cpu_kernels
