#include "backend/assembly.h"
#include "cpu/half_precision.h"
#include "cpu/kernels/elementwise/elementwise_kernels.h"
#include "primitives/along_axis.h"
#include "primitives/precision/precision.h"
#include "primitives/primitives.h"
#include "primitives/reduction.h"

namespace hetu::cpu_kernels {

KernelList elementwise_kernels() {
  using enum Layout;
  return {
      {&kFused, prepare_fused, {Any}, {Any}},
      {&kCheckedFused, prepare_fused, {Any}, {Any}},
      {&kEmbed, prepare_embed, {Any}, {Any}},
      {&kConcat, prepare_concat, {Any}, {Any}},
      widened({&kSum, prepare_sum, {Compact}}),
      {&kMax, prepare_max, {Compact}},
      {&kIntegerSum, prepare_integer_sum, {Compact}},
      {&kIntegerMax, prepare_integer_max, {Compact}},
      {&kRandomUniform, prepare_random_uniform},
      {&kCopy, prepare_copy, {Any}, {Any}},
      {&kSumSquares, prepare_sum_squares, {Compact}},
      {&kCheckNan, prepare_check_nan, {Compact}},
      {&kAutoflex, prepare_autoflex},
      {&kLength, prepare_length, {Compact}},
      {&kFusedReduction, prepare_fused_reduction, {Any}, {Any}},
      {&kAssemble, prepare_assemble, {Any}, {Any}},
  };
}

}  // namespace hetu::cpu_kernels
