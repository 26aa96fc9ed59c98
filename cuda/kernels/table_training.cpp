#include "kernels/kernels.h"
#include "kernels/precision.h"
#include "ops/precision.h"
#include "ops/primitives.h"

namespace hetu::gpu_kernels {

KernelList training_kernels([[maybe_unused]] const Libraries& libraries) {
  using enum Layout;
  return {
      {&kCopy, prepare_copy, {Any}, {Any}},
      {&kCheckNan, prepare_check_nan, {Compact}},
      {&kAutoflex, prepare_autoflex},
  };
}

}  // namespace hetu::gpu_kernels
