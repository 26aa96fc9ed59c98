// The exponentials of a softmax. With a maximum subtracted they cannot overflow, which makes them cheaper than `exp`.
#pragma once

#include "cpu/simd/vector_math.h"

namespace hetu::simd::HETU_SIMD_LEVEL {

/// The exponential of anything less is zero.
template <class T>
inline constexpr T kVanishing = sizeof(T) == sizeof(float) ? T{-86.9F} : T{-746};

/// In place. One is a long chain of steps that wait for each other, so several take turns.
template <int Count>
[[gnu::always_inline]] inline void exponentiate(Floats (&x)[Count]) {
  const auto each = [](const auto& step) __attribute__((always_inline)) {
#pragma GCC unroll 4
    for (int i = 0; i < Count; ++i) step(i);
  };
  // x = n ln 2 + r. Adding this leaves the bits of the exponent of 2^n at the end of a float.
  constexpr float kBiasedRounder = kRounder + 127;
  Floats rounded[Count];
  Floats r[Count];
  Floats series[Count];
  each([&](int i) { rounded[i] = x[i] * 1.44269504F + kBiasedRounder; });
  each([&](int i) { r[i] = x[i] - (rounded[i] - kBiasedRounder) * kLn2High; });
  each([&](int i) { r[i] -= (rounded[i] - kBiasedRounder) * kLn2Low; });
  // The polynomial of degree 5 with the least relative error, 9e-8.
  each([&](int i) { series[i] = r[i] * 0.00829022937F + 0.0418983921F; });
  each([&](int i) { series[i] = series[i] * r[i] + 0.166676402F; });
  each([&](int i) { series[i] = series[i] * r[i] + 0.499991447F; });
  each([&](int i) { series[i] = series[i] * r[i] + 0.999999702F; });
  each([&](int i) { series[i] = series[i] * r[i] + 1.0F; });
  each([&](int i) {
    x[i] = choose(x[i] < kVanishing<float>, Floats{}, series[i] * from_bits(bits_of(rounded[i]) << 23));
  });
}

template <int Count>
void exponentiate(Doubles (&x)[Count]) {
  for (Doubles& vector : x) vector = exp(vector);
}

template <class V>
V shifted_exp(V x) {
  V one[]{x};
  exponentiate(one);
  return one[0];
}

/// Calls `use(i, exp(x - shift))` for the vector at each `step`th position `i` below `end`.
template <class T, class Use>
[[gnu::always_inline]] inline void for_exponentials(const T* x, int64_t end, int64_t step, Vector<T> shift,
                                                    const Use& use) {
  constexpr int kTogether = 4;
  int64_t i = 0;
  for (; i + (kTogether - 1) * step < end; i += kTogether * step) {
    Vector<T> powers[kTogether];
#pragma GCC unroll 4
    for (int k = 0; k < kTogether; ++k) powers[k] = load(x + i + k * step) - shift;
    exponentiate(powers);
#pragma GCC unroll 4
    for (int k = 0; k < kTogether; ++k) use(i + k * step, powers[k]);
  }
  for (; i < end; i += step) use(i, shifted_exp(load(x + i) - shift));
}

}  // namespace hetu::simd::HETU_SIMD_LEVEL
