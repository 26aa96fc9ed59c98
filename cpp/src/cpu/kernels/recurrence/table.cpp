#include "cpu/kernels/recurrence/recurrence_kernels.h"
#include "primitives/loops/recurrence.h"

namespace hetu::cpu_kernels {

KernelList recurrence_kernels() {
  using enum Layout;
  return {
      {&kRecurrence, prepare_recurrence, {RowMajor, Any, RowMajor}},
      {&kRecurrenceGradient, prepare_recurrence_gradient, {Any, Any, Any, RowMajor}},
  };
}

}  // namespace hetu::cpu_kernels
