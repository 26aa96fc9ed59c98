#include "cpu/half_precision.h"
#include "cpu/kernels/attention/attention_kernels.h"
#include "primitives/attention.h"
#include "primitives/primitives.h"
#include "primitives/rotary.h"

namespace hetu::cpu_kernels {

KernelList attention_kernels() {
  using enum Layout;
  return {
      widened({&kAttention, prepare_attention, {Any}, {Any, RowMajor}}),
      widened({&kAttentionGradient, prepare_attention, {Any}, {Any}}),
      widened({&kAttentionMaskGradient, prepare_attention, {Any}}),
      mixed({&kRotate, prepare_rotation, {Any, RowMajor}, {Any}}),
  };
}

}  // namespace hetu::cpu_kernels
