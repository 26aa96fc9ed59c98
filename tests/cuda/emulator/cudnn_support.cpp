#include "cudnn_support.h"

namespace emulator {

DType dtype_from(cudnnDataType_t type) {
  switch (type) {
    case CUDNN_DATA_FLOAT: return DType::Float32;
    case CUDNN_DATA_DOUBLE: return DType::Float64;
    case CUDNN_DATA_HALF: return DType::Float16;
    case CUDNN_DATA_BFLOAT16: return DType::BFloat16;
    case CUDNN_DATA_INT32: return DType::Int32;
    case CUDNN_DATA_INT64: return DType::Int64;
    case CUDNN_DATA_BOOLEAN: return DType::Bool;
    default: violation("this data type is not emulated");
  }
}

Array images(cudnnTensorDescriptor_t description, const void* data) {
  cudnnDataType_t type{};
  int rank = 0;
  std::array<int, CUDNN_DIM_MAX> extents{};
  std::array<int, CUDNN_DIM_MAX> strides{};
  const cudnnStatus_t status =
      cudnnGetTensorNdDescriptor(description, CUDNN_DIM_MAX, &type, &rank, extents.data(), strides.data());
  expect(status == CUDNN_STATUS_SUCCESS && rank == 4, "only tensors of rank 4 are emulated");
  return {dtype_from(type), {extents.begin(), extents.begin() + rank}, {strides.begin(), strides.begin() + rank}, data};
}

cudnnStatus_t enqueue(cudnnHandle_t handle, const std::vector<Access>& accesses, std::function<void()> compute) {
  expect_apart(accesses);
  const cudaError_t status = enqueue(context_of(handle).stream, accesses, std::move(compute));
  return status == cudaSuccess ? CUDNN_STATUS_SUCCESS : CUDNN_STATUS_EXECUTION_FAILED_CUDART;
}

}  // namespace emulator

using namespace emulator;

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
cudnnStatus_t cudnnCreate(cudnnHandle_t* handle) {
  const Call call;
  if (unsafe_during_capture() != cudaSuccess) return CUDNN_STATUS_INTERNAL_ERROR;
  *handle = Handles<cudnnHandle_t, LibraryContext>::create({});
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnDestroy(cudnnHandle_t handle) {
  const Call call;
  context_of(handle);
  Handles<cudnnHandle_t, LibraryContext>::destroy(handle);
  return unsafe_during_capture() == cudaSuccess ? CUDNN_STATUS_SUCCESS : CUDNN_STATUS_INTERNAL_ERROR;
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) {
  const Call call;
  LibraryContext& context = context_of(handle);
  if (Stream::of(stream).device != context.device) return CUDNN_STATUS_BAD_PARAM_STREAM_MISMATCH;
  context.stream = stream;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnGetStream(cudnnHandle_t handle, cudaStream_t* stream) {
  const Call call;
  *stream = context_of(handle).stream;
  return CUDNN_STATUS_SUCCESS;
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
