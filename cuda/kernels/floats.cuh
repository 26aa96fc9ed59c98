// Packs of float32, fp16 or bf16, for kernels that learn the dtype at run time. All threads take the same branch.
#pragma once

#include "hetu/core/dtype.h"
#include "kernels/packs.cuh"

namespace hetu::gpu_kernels {

/// The elements from `first[index]` on, which are aligned as a pack.
template <int W>
__device__ Pack<float, W> load_floats(DType dtype, const void* first, int64_t index) {
  if (dtype == DType::BFloat16) return load_as<float, W>(static_cast<const BFloat16*>(first) + index);
  if (dtype == DType::Float16) return load_as<float, W>(static_cast<const Float16*>(first) + index);
  return load_pack<W>(static_cast<const float*>(first) + index);
}

template <int W>
__device__ void store_floats(DType dtype, void* first, int64_t index, const Pack<float, W>& pack) {
  if (dtype == DType::BFloat16) return store_as(static_cast<BFloat16*>(first) + index, pack);
  if (dtype == DType::Float16) return store_as(static_cast<Float16*>(first) + index, pack);
  store_pack(static_cast<float*>(first) + index, pack);
}

/// Such floats, doubles, or small whole numbers as uint8. `T` is double exactly if they, or the floats beside them,
/// are.
struct AnyFloats {
  template <class T, int W>
  __device__ Pack<T, W> load(int64_t index) const {
    if (dtype == DType::UInt8) return load_as<T, W>(static_cast<const uint8_t*>(data) + index);
    if constexpr (kSameType<T, float>) return load_floats<W>(dtype, data, index);
    else return load_pack<W>(static_cast<const T*>(data) + index);
  }

  template <class T, int W>
  __device__ void store(int64_t index, const Pack<T, W>& pack) const {
    if (dtype == DType::UInt8) return store_as(static_cast<uint8_t*>(data) + index, pack);
    if constexpr (kSameType<T, float>) store_floats(dtype, data, index, pack);
    else store_pack(static_cast<T*>(data) + index, pack);
  }

  DType dtype;
  void* data = nullptr;
};

/// The lanes that make 16 bytes of half precision.
inline constexpr int kFloatLanes = 8;

inline bool starts_pack(const void* address) { return reinterpret_cast<uintptr_t>(address) % 16 == 0; }

}  // namespace hetu::gpu_kernels
