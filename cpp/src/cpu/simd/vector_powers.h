// Powers and remainders of vectors, with the C library's results for zeros, infinities and NaN.
#pragma once

#include "cpu/simd/vector_math.h"

namespace hetu::simd::HETU_SIMD_LEVEL {
namespace math {

/// size^b, as 2^(b log2(size)). An error in that exponent is a relative one in the result, so it is a double.
inline Floats positive_power(Floats size, Floats b) {
  using Wide [[gnu::vector_size(2 * kVectorBytes)]] = double;
  const auto [n, f] = Split(size);
  Wide logs = __builtin_convertvector(f, Wide);
  Doubles halves[2];
  __builtin_memcpy(halves, &logs, sizeof logs);
  for (Doubles& half : halves) half += log_tail<5>(half);
  __builtin_memcpy(&logs, halves, sizeof logs);
  const Wide exponent = (logs * (1 / kLn2) + __builtin_convertvector(n, Wide)) * __builtin_convertvector(b, Wide);
  const Floats whole = rounded<false>(at_least(at_most(__builtin_convertvector(exponent, Floats), 200), -200));
  const Floats rest = __builtin_convertvector((exponent - __builtin_convertvector(whole, Wide)) * kLn2, Floats);
  return scaled(small_expm1(at_least(at_most(rest, 1), -1)) + 1, whole);
}

template <class V>
[[gnu::noinline]] V fmod_by_lane(V a, V b) {
  for (unsigned lane = 0; lane < sizeof a / sizeof a[0]; ++lane)
    a[lane] = static_cast<Format<V>::Lane>(__builtin_fmod(a[lane], b[lane]));
  return a;
}

}  // namespace math

[[gnu::noinline]] inline Floats pow(Floats a, Floats b) {
  constexpr float kInfinity = __builtin_inff();
  const Floats size = abs(a);
  const Floats power = choose((b == 0) | (size == 1), splat(1.0F), math::positive_power(size, b));
  if (!math::any(bits_of(a) < 0)) return power;
  const Floats half = b * 0.5F;
  const Floats unless_whole = choose((a < 0) & (a > -kInfinity), splat(__builtin_nanf("")), power);
  return choose(rint(b) == b, choose(rint(half) == half, power, with_sign_of(a, power)), unless_whole);
}

[[gnu::noinline]] inline Doubles pow(Doubles a, Doubles b) {
  for (int lane = 0; lane < kLanes<double>; ++lane) a[lane] = __builtin_pow(a[lane], b[lane]);
  return a;
}

/// Exact.
template <class V>
V fmod(V a, V b) {
#ifdef __AVX2__
  // The rounded quotient is right or one too large, and either remainder is representable.
  const V divisor = abs(b);
  const V quotient = floor(abs(a) / divisor);
  if (!math::any(~((quotient < math::every<V>(math::kWhole<V>)) & (divisor < __builtin_inff())))) [[likely]] {
    const V remainder = math::fused(-quotient, divisor, abs(a));
    return with_sign_of(a, choose(remainder < 0, remainder + divisor, remainder));
  }
#endif
  return math::fmod_by_lane(a, b);
}

}  // namespace hetu::simd::HETU_SIMD_LEVEL
