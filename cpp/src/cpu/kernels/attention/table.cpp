#include "cpu/half_precision.h"
#include "cpu/kernels/attention/attention_kernels.h"
#include "primitives/attention.h"
#include "primitives/primitives.h"
#include "primitives/rotary.h"

namespace hetu::cpu_kernels {

KernelList attention_kernels() {
  using enum Layout;
  return {
      mixed({&kAttention, prepare_attention, {Any}, {Any, RowMajor}}),
      mixed({&kCachedAttention, prepare_cached_attention, {Any}, {Any, RowMajor}}),
      mixed({&kAttentionGradient, prepare_attention_gradient, {Any}, {Any}}),
      widened({&kAttentionMaskGradient, prepare_attention_mask_gradient, {Any}}),
      mixed({&kRotate, prepare_rotation, {Any, RowMajor}, {Any}}),
  };
}

}  // namespace hetu::cpu_kernels
