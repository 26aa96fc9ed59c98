// Neighbouring elements that one thread moves with wide loads and stores, and converts two at a time. Generated kernels
// contain this file's text, so it uses nothing of the standard library but the names of integers.
#pragma once

#include "core/element_types.h"

namespace hetu::gpu_kernels {

/// `W` is a power of two. The widest load has 16 bytes, so a larger pack takes several and is aligned to 16.
template <class E, int W>
struct alignas(W * sizeof(E) < 16 ? W * sizeof(E) : 16) Pack {
  E lanes[W];
};

/// The same memory as 32-bit words, which the compiler moves without taking them apart.
template <class E, int W>
using PackWords = Pack<uint32_t, W * sizeof(E) / 4>;

/// The pack at `from`, which is aligned as one.
template <int W, class E>
__device__ Pack<E, W> load_pack(const E* from) {
#ifdef __CUDA_ARCH__
  if constexpr (W * sizeof(E) >= 4 && sizeof(E) < 4) {
    const auto words = *reinterpret_cast<const PackWords<E, W>*>(from);
    return __builtin_bit_cast(Pack<E, W>, words);
  } else
#endif
    return *reinterpret_cast<const Pack<E, W>*>(from);
}

template <class E, int W>
__device__ void store_pack(E* to, const Pack<E, W>& pack) {
#ifdef __CUDA_ARCH__
  if constexpr (W * sizeof(E) >= 4 && sizeof(E) < 4) {
    *reinterpret_cast<PackWords<E, W>*>(to) = __builtin_bit_cast(PackWords<E, W>, pack);
  } else
#endif
    *reinterpret_cast<Pack<E, W>*>(to) = pack;
}

/// As `convert`, by the GPU's own instructions where it has them. Only the bits of a NaN may differ.
template <class To, class From>
__device__ To converted(From value) {
#ifdef __CUDA_ARCH__
  if constexpr (kSameType<From, Float16> && !kSameType<To, Float16>) {
    float wide;
    asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(value.bits));
    return convert<To>(wide);
  } else if constexpr (kSameType<From, float> && kSameType<To, Float16>) {
    To half;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half.bits) : "f"(value));
    return half;
  } else if constexpr (kSameType<From, float> && kSameType<To, BFloat16>) {
    To half;
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(half.bits) : "f"(value));
    return half;
  } else
#endif
    return convert<To>(value);
}

template <class To, class From, int W>
__device__ Pack<To, W> converted(const Pack<From, W>& from) {
#ifdef __CUDA_ARCH__
  if constexpr (W > 1 && kSameType<From, float> && (kSameType<To, Float16> || kSameType<To, BFloat16>)) {
    PackWords<To, W> pairs;
#pragma unroll
    for (int i = 0; i < W / 2; ++i) {
      const float low = from.lanes[2 * i];
      const float high = from.lanes[2 * i + 1];
      if constexpr (kSameType<To, Float16>) {
        asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pairs.lanes[i]) : "f"(high), "f"(low));
      } else {
        asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pairs.lanes[i]) : "f"(high), "f"(low));
      }
    }
    return __builtin_bit_cast(Pack<To, W>, pairs);
  } else
#endif
  {
    Pack<To, W> to;
#pragma unroll
    for (int lane = 0; lane < W; ++lane) to.lanes[lane] = converted<To>(from.lanes[lane]);
    return to;
  }
}

/// `W` elements from `from` on, as `To`.
template <class To, int W, class E>
__device__ Pack<To, W> load_as(const E* from) {
  return converted<To>(load_pack<W>(from));
}

template <class E, class From, int W>
__device__ void store_as(E* to, const Pack<From, W>& pack) {
  store_pack(to, converted<E>(pack));
}

}  // namespace hetu::gpu_kernels
