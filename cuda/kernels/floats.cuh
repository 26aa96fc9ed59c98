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

/// The lanes that make 16 bytes of half precision.
inline constexpr int kFloatLanes = 8;

inline bool starts_pack(const void* address) { return reinterpret_cast<uintptr_t>(address) % 16 == 0; }

}  // namespace hetu::gpu_kernels
