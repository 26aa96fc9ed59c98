#include "driver/kernel_table.h"

#include "attention/attention.h"
#include "kernels/half_precision.h"
#include "kernels/kernels.h"
#include "libraries/libraries.h"
#include "primitives/along_axis.h"
#include "primitives/attention.h"
#include "primitives/inference/packed.h"
#include "primitives/ordering.h"
#include "primitives/precision/precision.h"
#include "primitives/primitives.h"
#include "primitives/reduction.h"
#include "primitives/rotary.h"
#include "primitives/tables/embedding.h"
#include "reductions/reduction.h"
#include "rewrite/fold_draws.h"
#include "rewrite/images.h"
#include "rows/row_kernel.h"
#include "tables/tables.h"

namespace hetu::cuda {
namespace {

using namespace gpu_kernels;
using Library = Offer (*)(const KernelSpec&);

/// The library's kernel if it takes the problem, and otherwise the fallback.
PrepareKernel either(Library library, PrepareKernel fallback) {
  return [library, fallback = std::move(fallback)](const KernelSpec& spec) {
    Offer offer = library(spec);
    if (const auto* refusal = std::get_if<std::string>(&offer)) return as_fallback(*refusal, fallback(spec));
    return std::get<Prepared>(std::move(offer));
  };
}

/// Likewise, but half-precision operands that the library declines are first offered to it as float32 copies.
PrepareKernel either_in_any_precision(Library library, PrepareKernel fallback) {
  const PrepareKernel full = either(library, std::move(fallback));
  const PrepareKernel half = either(library, [full](const KernelSpec& spec) { return prepare_in_float32(spec, full); });
  return [=](const KernelSpec& spec) { return has_half_operand(spec) ? half(spec) : full(spec); };
}

Prepared no_matmul(const KernelSpec& spec) {
  fail(ErrorKind::Device, "cuBLASLt has no kernel for {} times {}", spec.inputs[0].type, spec.inputs[1].type);
}

}  // namespace

KernelList kernel_table() {
  using enum Layout;
  const auto convolution = either_in_any_precision(cudnn_convolution, prepare_direct_convolution);
  const std::vector<Layout> images{ChannelsLast};
  const auto attention = either(cudnn_attention, prepare_attention);
  const auto attention_or_decoding = [=](const KernelSpec& spec) {
    return is_decoding(spec) ? prepare_decoding(spec) : attention(spec);
  };
  KernelList table{
      {&kMatmul, either_in_any_precision(cublas_matmul, no_matmul), {EvenMatrices, EvenMatrices, Any}, {EvenMatrices}},
      {&kFused, prepare_fused, {Any}, {Strided}},
      {&kCheckedFused, prepare_fused, {Any}, {Strided}},
      {&kDrawingFused, prepare_fused, {Any}, {Strided}},
      {&kRotate, prepare_rotation, {Any, RowMajor}, {Strided}, true},
      {&kEmbed, prepare_embed, {Any}, {Any}},
      {&kConcat, prepare_concat, {Any}, {Any}},
      {&kSum, prepare_reduction, {Any}, {Any}, true},
      {&kMax, prepare_reduction, {Any}, {Any}, true},
      {&kMoments, prepare_reduction, {Any}, {Any}, true},
      {&kFusedReduction, prepare_reduction, {Any}, {Any}, true},
      {&kRandomUniform, prepare_random_uniform},
      {&kCsrMatmul, prepare_csr_matmul},
      {&kPackedMatmul, prepare_packed_matmul},
      {&kDequantize, prepare_dequantize},
      {&kCheckIds, prepare_check_ids},
      {&kGatherRows, prepare_gather_rows},
      {&kScatterRows, prepare_scatter_rows},
      {&kMergeRows, prepare_merge_rows},
      {&kAssignRows, prepare_assign_rows},
      {&kSumOfBags, prepare_sum_of_bags, {Any}, {Strided}, true},
      {&kUpdateRows, prepare_update_rows, {Any}, {RowMajor}, true},
      {&kOneHot, prepare_one_hot},
      {&kCheckIndices, prepare_check_ids},
      {&kElementIds, prepare_element_ids},
      {&kIota, prepare_iota},
      {&kCheckNaturals, prepare_check_ids},
      {&kCheckUnsigned, prepare_check_ids},
      {&kAssignBags, prepare_assign_bags},
      {&kHashIds, prepare_hash_ids},
      {&kHashStrings, prepare_hash_strings},
      {&kArgsort, prepare_argsort},
      {&kCumsum, prepare_cumsum},
      {&kConv, convolution, images, images},
      {&kConvDataGradient, convolution, images, images},
      {&kConvFilterGradient, convolution, images, images},
      // cuDNN does not say which of equal maxima gets the gradient, and would need the input kept for it.
      {&kMaxPool, prepare_pool, images, images, true},
      {&kAvgPool, prepare_pool, images, images, true},
      {&kMaxPoolGradient, prepare_pool_gradient, images, images, true},
      {&kAvgPoolGradient, prepare_pool_gradient, images, images, true},
      {&kPadChannels, prepare_pad_channels, {Any}, images},
      {&kAttention, attention_or_decoding, {Strided}, {Strided, RowMajor}},
      {&kAttentionGradient, attention, {Strided}, {Strided}},
      {&kAttentionMaskGradient, prepare_attention, {Any}},
      {&kCachedAttention, prepare_cached_attention, {Any}, {Strided, RowMajor}, true},
      {&kCopy, prepare_copy, {Any}, {Strided}},
      {&kSumSquares, prepare_sum_squares, {Compact}, {RowMajor}, true},
      {&kCheckNan, prepare_check_nan, {Compact}},
      {&kAutoflex, prepare_autoflex},
  };
  std::ranges::copy(row_kernels(), std::back_inserter(table));
  return table;
}

}  // namespace hetu::cuda
