#include "libraries/cudnn_support.h"

namespace hetu::cuda {

PlanningHandle::PlanningHandle() {
  static std::mutex mutex;
  static auto* const streams = new std::map<int, CudaStream>;
  turn_ = std::unique_lock(mutex);
  const int device = current_device();
  handle_ = streams->try_emplace(device, device).first->second.companion<Cudnn>().handle;
}

std::optional<std::string> unsuitable_operands(const KernelSpec& spec, DType dtype) {
  for (const std::span<const View> views : {spec.inputs, spec.outputs}) {
    for (const View& view : views) {
      if (view.dtype() != dtype) return message("cuDNN is used here for {}, and not for {}", name_of(dtype), view.type);
      if (view.elements() == 0 || view.elements() >= INT32_MAX)
        return message("cuDNN takes tensors of 1 to 2^31 - 2 elements, and not {}", view.type);
    }
  }
  return std::nullopt;
}

size_t cudnn_version() { return cudnnGetVersion(); }

}  // namespace hetu::cuda
