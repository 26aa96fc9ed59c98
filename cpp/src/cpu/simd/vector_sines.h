// Sines and cosines of vectors.
#pragma once

#include "cpu/simd/vector_math.h"

namespace hetu::simd::HETU_SIMD_LEVEL {
namespace math {

/// x - n pi / 2, which cancels, for a whole n below 2^16.
template <class V>
V minus_quarter_turns(V x, V n) {
#ifdef __AVX2__
  x = fused(n, every<V>(kIsDouble<V> ? -0x1.921fb54442d18p0 : -0x1.921fb6p0), x);
  x = fused(n, every<V>(kIsDouble<V> ? -0x1.1a62633145c07p-54 : 0x1.777a5cp-25), x);
  return fused(n, every<V>(kIsDouble<V> ? 0x1.f1976b7ed8fbcp-110 : 0x1.ee59dap-50), x);
#else
  // All but the last part of pi / 2 have exact products with n.
  constexpr double kFirst = 0x1.921fb544p0;
  constexpr double kSecond = 0x1.0b4611a6p-34;
  constexpr double kThird = 0x1.3198a2e037073p-69;
  for (unsigned lane = 0; lane < sizeof x / sizeof x[0]; ++lane)
    x[lane] = static_cast<Format<V>::Lane>(x[lane] - n[lane] * kFirst - n[lane] * kSecond - n[lane] * kThird);
  return x;
#endif
}

constexpr double sine_coefficient(int power) { return (power % 2 == 0 ? -1 : 1) / factorial(2 * power + 3); }

inline constexpr double kLargestAngle = 65536;

template <bool Cosine, class V>
[[gnu::noinline]] V with_large_angles(V result, V x) {
  for (unsigned lane = 0; lane < sizeof x / sizeof x[0]; ++lane) {
    if (__builtin_fabs(x[lane]) > kLargestAngle)
      result[lane] = static_cast<Format<V>::Lane>(Cosine ? __builtin_cos(x[lane]) : __builtin_sin(x[lane]));
  }
  return result;
}

/// Both are the sine of the distance r from their nearest zero, with a sign that changes from one zero to the next.
template <bool Cosine, class V>
V sine(V x) {
  const V size = abs(x);
  const V half_turns = size * every<V>(0.3183098861837907);
  const V count = (Cosine ? half_turns + every<V>(0.5) : half_turns) + rounder<V>();
  const V twice = (count - rounder<V>()) * 2;
  const V r = minus_quarter_turns(size, Cosine ? twice - 1 : twice);
  const V square = r * r;
  const V value = at_least(at_most(r * square * series<(kIsDouble<V> ? 11 : 6), sine_coefficient>(square) + r, 1), -1);
  const auto signs = bits(count) << (8 * sizeof x[0] - 1) ^ (Cosine ? bits(V{}) : bits(x) ^ bits(size));
  const V result = __builtin_bit_cast(V, bits(value) ^ signs);
  if (any(size > every<V>(kLargestAngle))) [[unlikely]]
    return with_large_angles<Cosine>(result, x);
  return result;
}

}  // namespace math

inline Floats sin(Floats x) { return math::sine<false>(x); }
inline Floats cos(Floats x) { return math::sine<true>(x); }
inline Doubles sin(Doubles x) { return math::sine<false>(x); }
inline Doubles cos(Doubles x) { return math::sine<true>(x); }

}  // namespace hetu::simd::HETU_SIMD_LEVEL
