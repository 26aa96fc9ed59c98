#include <algorithm>

#include "cpu/blas.h"
#include "cpu/convolution.h"
#include "cpu/kernels.h"
#include "ops/primitives.h"

namespace hetu {
namespace {

using namespace cpu_kernels;
using enum Layout;

/// The last layout of each list stands for all later operands too.
struct Entry {
  const Primitive* primitive;
  Prepared (*prepare)(const KernelSpec&);
  std::vector<Layout> inputs{RowMajor};
  std::vector<Layout> outputs{RowMajor};
};

class CpuBackend final : public Backend {
 public:
  Layout input_layout(const Primitive& primitive, size_t input) const override {
    return layout_in(entry(primitive).inputs, input);
  }

  Layout output_layout(const Primitive& primitive, size_t output) const override {
    return layout_in(entry(primitive).outputs, output);
  }

  std::unique_ptr<Kernel> prepare(const KernelSpec& spec) const override { return entry(spec.primitive).prepare(spec); }

  std::vector<std::pair<std::string, std::string>> describe() const override {
    return {{"SIMD", std::string(simd::chosen_level().name)}, {"BLAS", describe_blas()}, {"oneDNN", describe_onednn()}};
  }

 private:
  static Layout layout_in(const std::vector<Layout>& layouts, size_t operand) {
    return layouts[std::min(operand, layouts.size() - 1)];
  }

  const Entry& entry(const Primitive& primitive) const {
    const auto found = std::ranges::find(entries_, &primitive, &Entry::primitive);
    require(found != entries_.end(), ErrorKind::Device, "the CPU has no kernel for {}", primitive.name);
    return *found;
  }

  std::vector<Entry> entries_{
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
};

}  // namespace

const Backend& cpu_backend() {
  static const auto* const backend = new CpuBackend;
  return *backend;
}

}  // namespace hetu
