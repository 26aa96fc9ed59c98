#include <algorithm>

#include "cpu/blas.h"
#include "cpu/kernels/convolution/convolution.h"
#include "cpu/kernels/kernels.h"
#include "cpu/rewrite/fused_rows.h"
#include "cpu/rewrite/rewrites.h"
#include "primitives/along_axis.h"
#include "primitives/tables/embedding.h"

namespace hetu {
namespace {

using namespace cpu_kernels;

KernelList kernel_table() {
  KernelList table;
  for (const auto family : {matmul_kernels, attention_kernels, convolution_kernels, sampling_kernels,
                            normalization_kernels, elementwise_kernels, indexing_kernels, recurrence_kernels}) {
    std::ranges::copy(family(), std::back_inserter(table));
  }
  return table;
}

class CpuBackend final : public TableBackend {
 public:
  CpuBackend() : TableBackend(kernel_table()) {}

  std::span<const Rewrite> rewrites() const override {
    using enum Rewrite::Stage;
    static constexpr std::array<Rewrite, 6> kRewrites{{{"pack_bytes", BeforeMatmulFusion, pack_bytes},
                                                       {"fuse_images", BeforeMatmulFusion, fuse_images},
                                                       {"fuse_norms", BeforeMatmulFusion, fuse_norms},
                                                       {"fuse_rows", BeforeMatmulFusion, fuse_rows},
                                                       {"split_products", BeforeMatmulFusion, split_products},
                                                       {"pack_weights", AfterMatmulFusion, pack_weights}}};
    return kRewrites;
  }

  bool batches(const Primitive& primitive) const override {
    static constexpr std::array kOnTables{&kCopy,      &kCheckIds,   &kHashIds, &kHashStrings, &kAssignBags,
                                          &kBagStarts, &kGatherRows, &kSumBags, &kMergeRows,   &kUpdateRows};
    return std::ranges::count(kOnTables, &primitive) > 0;
  }

  MatmulForms matmul_forms(DType dtype) const override {
    const bool own = dtype == DType::Float32;  // The others go to BLAS.
    return {.addends = own ? 2U : 1U, .gate = own, .column_sums = own, .across_reshapes = true, .joins_operands = true};
  }

  std::vector<std::pair<std::string, std::string>> describe() const override {
    return {{"SIMD", std::string(simd::level_name())}, {"BLAS", describe_blas()}, {"oneDNN", describe_onednn()}};
  }
};

}  // namespace

const Backend& cpu_backend() {
  static const auto* const backend = new CpuBackend;
  return *backend;
}

}  // namespace hetu
