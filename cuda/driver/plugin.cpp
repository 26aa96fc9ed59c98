#include "backend/plugin.h"

#include "core/dry_run.h"
#include "driver/compiler.h"
#include "driver/cuda_driver.h"
#include "driver/kernel_table.h"
#include "driver/status.h"
#include "libraries/collectives.h"
#include "libraries/libraries.h"
#include "rewrite/rewrites.h"

namespace hetu::cuda {
namespace {

constexpr int kOldestCapability = 8;

/// Launches and destroys a kernel with its device current.
class DeviceKernel final : public Kernel {
 public:
  DeviceKernel(int device, Prepared kernel) : device_(device), kernel_(std::move(kernel)) {
    workspace_bytes = kernel_->workspace_bytes;
    implementation = kernel_->implementation;
  }
  DeviceKernel(const DeviceKernel&) = delete;
  DeviceKernel& operator=(const DeviceKernel&) = delete;

  ~DeviceKernel() override {
    release_on(device_, [&] { kernel_.reset(); });
  }

  void launch(const Launch& launch) const override {
    const OnDevice on(device_);
    kernel_->launch(launch);
  }

 private:
  int device_;
  Prepared kernel_;
};

class CudaBackend final : public TableBackend {
 public:
  explicit CudaBackend(int device) : TableBackend(kernel_table()), device_(device) {}

  Prepared prepare(const KernelSpec& spec) const override {
    if (is_dry_run()) return TableBackend::prepare(spec);
    const OnDevice on(device_);
    return std::make_unique<DeviceKernel>(device_, TableBackend::prepare(spec));
  }

  MatmulForms matmul_forms(DType dtype) const override {
    return {.column_sums = is_half(dtype), .across_reshapes = true, .gelu = is_half(dtype)};
  }

  std::span<const Rewrite> rewrites() const override { return cuda::rewrites(); }

  std::vector<std::pair<std::string, std::string>> describe() const override {
    cudaDeviceProp properties{};
    int driver = 0;
    check(cudaGetDeviceProperties(&properties, device_), "describe the device");
    check(cudaDriverGetVersion(&driver), "tell the driver's version");
    return {{"CUDA", message("driver {}.{}, NVRTC {}, cuBLASLt {}, cuDNN {}{}", driver / 1000, driver % 1000 / 10,
                             compiler_version(), cublas_version(), cudnn_version(),
                             has_cudnn_frontend() ? "" : " (without its front end, so no fused attention)")},
            {gpu(device_).str(), message("{}, compute capability {}.{}, {} MiB", &properties.name[0], properties.major,
                                         properties.minor, properties.totalGlobalMem >> 20)}};
  }

 private:
  int device_;
};

std::string register_devices() {
  register_gpu(kAbsentGpu, nullptr, new CudaBackend(kAbsentGpu));
  register_nccl(kAbsentGpu);
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  ignore(status);
  if (status == cudaErrorInsufficientDriver) {
    return message("there is no NVIDIA driver, or it is too old for CUDA {}. Install a current one",
                   CUDART_VERSION / 1000);
  }
  if (status != cudaSuccess || count == 0) {
    return message("CUDA finds no GPU ({}). Check nvidia-smi and CUDA_VISIBLE_DEVICES", cudaGetErrorString(status));
  }
  bool any = false;
  for (int device = 0; device < count; ++device) {
    int major = 0;
    check(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, device), "query the device");
    if (major < kOldestCapability) continue;
    // Never destroyed: tensors may be dropped during exit.
    register_gpu(device, new CudaDriver(device), new CudaBackend(device));
    register_nccl(device);
    any = true;
  }
  return any ? "" : message("Hetu needs a GPU of compute capability {}.0 or newer", kOldestCapability);
}

}  // namespace
}  // namespace hetu::cuda

const char* hetu_plugin_start(const char* build) {
  if (std::string_view(build) != HETU_BUILD_ID)
    return "the CUDA back end is of another build of Hetu. Install both anew";
  static std::string refusal;
  try {
    refusal = hetu::cuda::register_devices();
  } catch (const hetu::Error& error) {
    refusal = error.what();
  }
  return refusal.empty() ? nullptr : refusal.c_str();
}
