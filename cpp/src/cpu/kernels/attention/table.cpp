#include "cpu/half_precision.h"
#include "cpu/kernels/attention/attention_kernels.h"
#include "primitives/attention.h"
#include "primitives/primitives.h"

namespace hetu::cpu_kernels {

KernelList attention_kernels() {
  using enum Layout;
  return {
      widened({&kAttention, prepare_attention, {Any}, {Any, RowMajor}}),
      widened({&kAttentionGradient, prepare_attention, {Any}, {Any}}),
      widened({&kAttentionMaskGradient, prepare_attention, {Any}}),
  };
}

}  // namespace hetu::cpu_kernels
