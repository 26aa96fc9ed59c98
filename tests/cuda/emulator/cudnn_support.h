// What the stand-ins for cuDNN share. The descriptors are the real library's.
#pragma once

#include <cudnn.h>

#include "array.h"
#include "handles.h"
#include "streams.h"

namespace emulator {

/// What tensor cores need of every pointer.
inline constexpr size_t kCudnnAlignment = 16;

DType dtype_from(cudnnDataType_t type);

/// As (images, channels, height, width).
Array images(cudnnTensorDescriptor_t description, const void* data);

/// Queues `compute` on the handle's stream. No output may overlap another operand.
cudnnStatus_t enqueue(cudnnHandle_t handle, const std::vector<Access>& accesses, std::function<void()> compute);

}  // namespace emulator
