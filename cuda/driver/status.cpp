#include "driver/status.h"

#include <cuda.h>

namespace hetu::cuda {
namespace {

// The runtime cannot tell: it names device 0 until another is chosen.
bool thread_has_a_device() {
  static const auto get_context = [] {
    void* function = nullptr;
    check(cudaGetDriverEntryPointByVersion("cuCtxGetCurrent", &function, 12000, cudaEnableDefault, nullptr),
          "reach its driver");
    return reinterpret_cast<decltype(&cuCtxGetCurrent)>(function);
  }();
  CUcontext context = nullptr;
  return get_context != nullptr && get_context(&context) == CUDA_SUCCESS && context != nullptr;
}

}  // namespace

// Going back to a device that nobody chose would make a context there, which takes hundreds of megabytes.
OnDevice::OnDevice(int device) : device_(device), before_(thread_has_a_device() ? current_device() : device) {
  check(cudaSetDevice(device), "select the device");
}

OnDevice::~OnDevice() {
  if (before_ != device_) ignore(cudaSetDevice(before_));
}

}  // namespace hetu::cuda
