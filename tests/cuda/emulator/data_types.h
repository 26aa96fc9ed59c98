#pragma once

#include <library_types.h>

#include "array.h"

namespace emulator {

inline DType dtype_from(cudaDataType_t type) {
  switch (type) {
    case CUDA_R_16F: return DType::Float16;
    case CUDA_R_16BF: return DType::BFloat16;
    case CUDA_R_32F: return DType::Float32;
    case CUDA_R_64F: return DType::Float64;
    default: violation("this data type is not emulated");
  }
}

}  // namespace emulator
