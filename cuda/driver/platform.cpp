#include "kernels/platform.h"

#include "core/dry_run.h"
#include "driver/compiler.h"
#include "driver/cuda_stream.h"

namespace hetu::gpu_kernels {
namespace {

using cuda::check;
using cuda::CudaStream;

int capability_of(int device) {
  int major = 0;
  int minor = 0;
  check(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, device), "query the device");
  check(cudaDeviceGetAttribute(&minor, cudaDevAttrComputeCapabilityMinor, device), "query the device");
  return 10 * major + minor;
}

// Kernels stay loaded for good: recorded graphs refer to them, and there are few, since sizes are parameters.
cudaKernel_t kernel_for(const std::string& source, int capability) {
  struct Loaded {
    std::string code;
    cudaKernel_t kernel = nullptr;
  };
  static std::mutex mutex;
  static auto* const cache = new std::map<std::pair<int, std::string>, Loaded>;
  const std::scoped_lock lock(mutex);
  Loaded& loaded = (*cache)[{capability, source}];
  if (loaded.kernel != nullptr) return loaded.kernel;
  loaded.code = cuda::compile_kernel(source, capability);
  cudaLibrary_t library = nullptr;
  check(cudaLibraryLoadData(&library, loaded.code.data(), nullptr, nullptr, 0, nullptr, nullptr, 0), "load a kernel");
  check(cudaLibraryGetKernel(&loaded.kernel, library, "fused"), "find a kernel");
  return loaded.kernel;
}

}  // namespace

void* native_stream(Stream& stream) { return CudaStream::of(stream).native(); }

void check_launch() { check(cudaGetLastError(), "launch a kernel"); }

void clear(Stream& stream, void* data, size_t bytes) {
  check(cudaMemsetAsync(data, 0, bytes, CudaStream::of(stream).native()), "clear memory");
}

Generated load_generated(const std::string& source) {
  if (is_dry_run()) return {};
  cudaKernel_t kernel = kernel_for(source, capability_of(cuda::current_device()));
  return [kernel](Stream& stream, Extent grid, Extent block, void* parameters) {
    check(cudaLaunchKernel(kernel, dim3(grid.x, grid.y), dim3(block.x, block.y), &parameters, 0,
                           CudaStream::of(stream).native()),
          "launch a generated kernel");
  };
}

}  // namespace hetu::gpu_kernels
