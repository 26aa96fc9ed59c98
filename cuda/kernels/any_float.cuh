// An operand whose dtype a kernel learns at its launch. All threads branch alike, so that costs next to nothing beside
// the memory, and one kernel serves every mixture of precisions.
#pragma once

#include "hetu/core/dtype.h"
#include "kernels/packs.cuh"

namespace hetu::gpu_kernels {

/// Floats, or small whole numbers as uint8. `T` is double exactly if they, or the floats beside them, are.
struct AnyFloats {
  template <class T, int W>
  __device__ Pack<T, W> load(int64_t index) const {
    if (dtype == DType::UInt8) return load_as<T, W>(static_cast<const uint8_t*>(data) + index);
    if constexpr (kSameType<T, float>) {
      if (dtype == DType::BFloat16) return load_as<T, W>(static_cast<const BFloat16*>(data) + index);
      if (dtype == DType::Float16) return load_as<T, W>(static_cast<const Float16*>(data) + index);
    }
    return load_pack<W>(static_cast<const T*>(data) + index);
  }

  template <class T, int W>
  __device__ void store(int64_t index, const Pack<T, W>& pack) const {
    if (dtype == DType::UInt8) return store_as(static_cast<uint8_t*>(data) + index, pack);
    if constexpr (kSameType<T, float>) {
      if (dtype == DType::BFloat16) return store_as(static_cast<BFloat16*>(data) + index, pack);
      if (dtype == DType::Float16) return store_as(static_cast<Float16*>(data) + index, pack);
    }
    store_pack(static_cast<T*>(data) + index, pack);
  }

  DType dtype;
  void* data = nullptr;
};

}  // namespace hetu::gpu_kernels
