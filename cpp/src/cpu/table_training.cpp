#include "cpu/kernels.h"
#include "cpu/precision.h"
#include "ops/precision.h"
#include "ops/primitives.h"

namespace hetu::cpu_kernels {

KernelList training_kernels() {
  using enum Layout;
  return {
      {&kCopy, prepare_copy, {Any}, {Any}},
      {&kCheckNan, prepare_check_nan, {Compact}},
      {&kAutoflex, prepare_autoflex},
  };
}

}  // namespace hetu::cpu_kernels
