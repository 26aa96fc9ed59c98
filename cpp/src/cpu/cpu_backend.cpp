#include "cpu/blas.h"
#include "cpu/half_precision.h"
#include "cpu/kernels/convolution.h"
#include "cpu/kernels/kernels.h"

namespace hetu {
namespace {

using namespace cpu_kernels;

class CpuBackend final : public TableBackend {
 public:
  CpuBackend() : TableBackend(kernel_table()) {}

  Prepared prepare(const KernelSpec& spec) const override {
    return needs_widening(spec) ? prepare_widened(spec) : TableBackend::prepare(spec);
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
