#include "cpu/blas.h"
#include "cpu/convolution.h"
#include "cpu/kernels.h"
#include "ops/primitives.h"

namespace hetu {
namespace {

using namespace cpu_kernels;
using enum Layout;

std::vector<TableBackend::Entry> kernel_table() {
  return {
      {&kFused, prepare_fused, {Any}, {Any}},
      {&kCopy, prepare_copy, {Any}, {Any}},
      {&kEmbed, prepare_embed, {Any}, {Any}},
      {&kConcat, prepare_concat, {Any}, {Any}},
      {&kSum, prepare_sum, {Compact}},
      {&kMatmul, prepare_matmul, {Matrix, Matrix, Any}},
      {&kCsrMatmul, prepare_csr_matmul},
      {&kCheckIds, prepare_check_ids},
      {&kGatherRows, prepare_gather_rows},
      {&kScatterRows, prepare_scatter_rows},
      {&kMergeRows, prepare_merge_rows},
      {&kAssignRows, prepare_assign_rows},
      {&kOneHot, prepare_one_hot},
      {&kConv, prepare_convolution, {ChannelsLast, RowMajor}, {ChannelsLast}},
      {&kConvDataGradient, prepare_convolution, {ChannelsLast, RowMajor}, {ChannelsLast}},
      {&kConvFilterGradient, prepare_convolution, {ChannelsLast}},
      {&kMaxPool, prepare_pool, {ChannelsLast}, {ChannelsLast}},
      {&kAvgPool, prepare_pool, {ChannelsLast}, {ChannelsLast}},
      {&kMaxPoolGradient, prepare_pool_gradient, {ChannelsLast}, {ChannelsLast}},
      {&kAvgPoolGradient, prepare_pool_gradient, {ChannelsLast}, {ChannelsLast}},
      {&kBatchNorm, prepare_batch_norm, {ChannelsLast}, {ChannelsLast}},
      {&kBatchNormGradient, prepare_batch_norm_gradient, {ChannelsLast}, {ChannelsLast}},
      {&kLayerNorm, prepare_layer_norm},
      {&kLayerNormGradient, prepare_layer_norm_gradient},
      {&kRandomUniform, prepare_random_uniform},
      {&kSoftmax, prepare_softmax},
      {&kSoftmaxGradient, prepare_softmax_gradient},
      {&kCrossEntropy, prepare_cross_entropy},
      {&kCrossEntropyGradient, prepare_cross_entropy_gradient},
  };
}

class CpuBackend final : public TableBackend {
 public:
  CpuBackend() : TableBackend(kernel_table()) {}

  std::vector<std::pair<std::string, std::string>> describe() const override {
    return {{"SIMD", std::string(simd::chosen_level().name)}, {"BLAS", describe_blas()}, {"oneDNN", describe_onednn()}};
  }
};

}  // namespace

const Backend& cpu_backend() {
  static const auto* const backend = new CpuBackend;
  return *backend;
}

}  // namespace hetu
