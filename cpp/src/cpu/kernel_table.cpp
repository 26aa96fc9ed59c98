#include "cpu/kernels/attention.h"
#include "cpu/kernels/convolution.h"
#include "cpu/kernels/indexing_kernels.h"
#include "cpu/kernels/kernels.h"
#include "cpu/kernels/matmul.h"
#include "cpu/kernels/normalization.h"
#include "cpu/kernels/precision.h"
#include "cpu/rewrite/fused_images.h"
#include "cpu/rewrite/fused_rows.h"
#include "cpu/rewrite/packed_matrix.h"
#include "primitives/along_axis.h"
#include "primitives/attention.h"
#include "primitives/embedding.h"
#include "primitives/loss.h"
#include "primitives/ordering.h"
#include "primitives/precision.h"
#include "primitives/primitives.h"

namespace hetu::cpu_kernels {

KernelList kernel_table() {
  using enum Layout;
  return {
      {&kMatmul, prepare_matmul, {Matrix, Matrix, Any}},
      {&kPackMatrix, prepare_pack_matrix, {Matrix}},
      {&kFused, prepare_fused, {Any}, {Any}},
      {&kCheckedFused, prepare_fused, {Any}, {Any}},
      {&kEmbed, prepare_embed, {Any}, {Any}},
      {&kConcat, prepare_concat, {Any}, {Any}},
      {&kSum, prepare_sum, {Compact}},
      {&kMax, prepare_max, {Compact}},
      {&kSoftmaxTerms, prepare_softmax_terms},
      {&kIntegerSum, prepare_integer_sum, {Compact}},
      {&kIntegerMax, prepare_integer_max, {Compact}},
      {&kLayerNorm, prepare_layer_norm},
      {&kLayerNormGradient, prepare_layer_norm_gradient},
      {&kRandomUniform, prepare_random_uniform},
      {&kCsrMatmul, prepare_csr_matmul},
      {&kCheckIds, prepare_check_ids},
      {&kGatherRows, prepare_gather_rows},
      {&kScatterRows, prepare_scatter_rows},
      {&kMergeRows, prepare_merge_rows},
      {&kAssignRows, prepare_assign_rows},
      {&kOneHot, prepare_one_hot},
      {&kCheckIndices, prepare_check_ids},
      {&kElementIds, prepare_element_ids},
      {&kIota, prepare_iota},
      {&kCheckNaturals, prepare_check_ids},
      {&kCheckUnsigned, prepare_check_ids},
      {&kAssignBags, prepare_assign_bags},
      {&kHashIds, prepare_hash_ids},
      {&kArgsort, prepare_argsort},
      {&kCumsum, prepare_cumsum},
      {&kCsrMatmulRelu, prepare_csr_matmul},
      {&kUpdateRows, prepare_update_rows, {RowMajor, Any}},
      {&kConv, prepare_convolution, {ChannelsLast, RowMajor}, {ChannelsLast}},
      {&kConvDataGradient, prepare_convolution, {ChannelsLast, RowMajor}, {ChannelsLast}},
      {&kConvFilterGradient, prepare_convolution, {ChannelsLast}},
      {&kPackFilter, prepare_pack_filter},
      {&kTiledConv, prepare_tiled_convolution, {ChannelsLast}, {ChannelsLast}},
      {&kTiledFilterGradient, prepare_tiled_filter_gradient, {ChannelsLast}},
      {&kMaxPool, prepare_pool, {ChannelsLast}, {ChannelsLast}},
      {&kAvgPool, prepare_pool, {ChannelsLast}, {ChannelsLast}},
      {&kMaxPoolGradient, prepare_pool_gradient, {ChannelsLast}, {ChannelsLast}},
      {&kAvgPoolGradient, prepare_pool_gradient, {ChannelsLast}, {ChannelsLast}},
      {&kBatchNorm, prepare_batch_norm, {ChannelsLast}, {ChannelsLast}},
      {&kBatchNormGradient, prepare_batch_norm_gradient, {ChannelsLast}, {ChannelsLast}},
      {&kBatchStatistics, prepare_batch_statistics, {ChannelsLast}},
      {&kNormalise, prepare_normalise, {ChannelsLast}, {ChannelsLast}},
      {&kAttention, prepare_attention, {Any}, {Any, RowMajor}},
      {&kAttentionGradient, prepare_attention, {Any}, {Any}},
      {&kAttentionMaskGradient, prepare_attention, {Any}},
      {&kSoftmax, prepare_softmax},
      {&kSoftmaxGradient, prepare_softmax_gradient},
      {&kCrossEntropy, prepare_cross_entropy},
      {&kCrossEntropyGradient, prepare_cross_entropy_gradient},
      {&kCopy, prepare_copy, {Any}, {Any}},
      {&kSumSquares, prepare_sum_squares, {Compact}},
      {&kCheckNan, prepare_check_nan, {Compact}},
      {&kAutoflex, prepare_autoflex},
  };
}

}  // namespace hetu::cpu_kernels
