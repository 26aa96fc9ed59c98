#include "cpu/blas.h"
#include "cpu/half_precision.h"
#include "cpu/kernels/convolution.h"
#include "cpu/kernels/kernels.h"
#include "cpu/rewrite/rewrites.h"
#include "cpu/slicing.h"

namespace hetu {
namespace {

using namespace cpu_kernels;

class CpuBackend final : public TableBackend {
 public:
  CpuBackend() : TableBackend(kernel_table()) {}

  Prepared prepare(const KernelSpec& spec) const override {
    return needs_widening(spec) ? prepare_widened(spec) : TableBackend::prepare(spec);
  }

  std::span<const Rewrite> rewrites() const override {
    using enum Rewrite::Stage;
    static constexpr std::array<Rewrite, 4> kRewrites{{{"fuse_images", BeforeMatmulFusion, fuse_images},
                                                       {"fuse_rows", BeforeMatmulFusion, fuse_rows},
                                                       {"split_products", BeforeMatmulFusion, split_products},
                                                       {"pack_weights", AfterMatmulFusion, pack_weights}}};
    return kRewrites;
  }

  MatmulForms matmul_forms(DType dtype) const override {
    const bool own = dtype == DType::Float32;  // The others go to BLAS.
    return {.addends = own ? 2U : 1U, .gate = own, .column_sums = own, .across_reshapes = true, .joins_operands = true};
  }

  bool mixes_precisions(const Primitive& primitive) const override { return cpu_widens_operands(primitive); }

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
