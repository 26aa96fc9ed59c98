// What the kernels that use cuDNN share. They work on channels-last tensors, in float32 unless they say otherwise.
#pragma once

#include <cudnn.h>

#include <algorithm>
#include <optional>

#include "driver/cuda_stream.h"
#include "libraries/libraries.h"

namespace hetu::cuda {

inline void check(cudnnStatus_t status, std::string_view action) {
  require(status == CUDNN_STATUS_SUCCESS, ErrorKind::Device, "cuDNN could not {}: {}", action,
          cudnnGetErrorString(status));
}

/// A stream's handle. One handle must not serve two threads at once.
struct Cudnn {
  explicit Cudnn(CudaStream& stream) {
    check(cudnnCreate(handle.out()), "start");
    check(cudnnSetStream(handle, stream.native()), "take a stream");
  }

  Owned<cudnnHandle_t, cudnnDestroy> handle;
};

inline cudnnHandle_t cudnn_for(const Launch& launch) {
  return CudaStream::of(*launch.stream).companion<Cudnn>().handle;
}

inline cudnnDataType_t cudnn_type(DType dtype) {
  if (!is_half(dtype)) return CUDNN_DATA_FLOAT;
  return dtype == DType::Float16 ? CUDNN_DATA_HALF : CUDNN_DATA_BFLOAT16;
}

/// The handle that chooses algorithms and builds plans on the current device, for one thread at a time. It is never
/// destroyed, since its plans outlive the call that makes them.
class PlanningHandle {
 public:
  PlanningHandle();

  operator cudnnHandle_t() const { return handle_; }

 private:
  std::unique_lock<std::mutex> turn_;
  cudnnHandle_t handle_;
};

/// Why cuDNN cannot have the operands, unless all are of `dtype`, and neither empty nor past its 32-bit sizes.
std::optional<std::string> unsuitable_operands(const KernelSpec& spec, DType dtype = DType::Float32);

// Some of its kernels put the batch on an axis of the grid that is no longer.
inline constexpr int64_t kMostImages = 65535;
inline constexpr const char* kTooManyImages = "cuDNN's grid holds no axis longer than 65,535";

/// For a size that `unsuitable_operands` has bounded, or a window's argument.
inline int narrow(int64_t size) { return static_cast<int>(size); }

struct Images : Owned<cudnnTensorDescriptor_t, cudnnDestroyTensorDescriptor> {
  explicit Images(const Shape& shape, DType dtype = DType::Float32) {
    check(cudnnCreateTensorDescriptor(out()), "describe a tensor");
    check(cudnnSetTensor4dDescriptor(*this, CUDNN_TENSOR_NHWC, cudnn_type(dtype), narrow(shape[0]), narrow(shape[1]),
                                     narrow(shape[2]), narrow(shape[3])),
          "describe a tensor");
  }
};

}  // namespace hetu::cuda
