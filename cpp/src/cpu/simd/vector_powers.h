// Powers and remainders of vectors, with the C library's results for zeros, infinities and NaN.
#pragma once

#include <utility>

#include "cpu/simd/vector_math.h"

namespace hetu::simd::HETU_SIMD_LEVEL {
namespace math {

/// size^b to the precision of a float, as 2^(b log2(size)). An error in that exponent is a relative one in the result.
inline Doubles positive_power(Doubles size, Doubles b) {
  const auto [n, f] = Split(size);
  const Doubles exponent = at_least(at_most(((f + log_tail<5>(f)) * (1 / kLn2) + n) * b, 200), -200);
  const Doubles whole = exponent + rounder<Doubles>() - rounder<Doubles>();
  const Doubles r = (exponent - whole) * kLn2;
  return scaled<true>(r * r * series<6, exp_coefficient>(r) + (r + 1), whole);
}

/// `Lane` counts half of the lanes.
template <int... Lane>
Floats positive_power(Floats size, Floats b, std::integer_sequence<int, Lane...> /*half*/) {
  using Half [[gnu::vector_size(kVectorBytes / 2)]] = float;
  constexpr int kHalf = sizeof...(Lane);
  const auto power = [](Half x, Half y) {
    return __builtin_convertvector(positive_power(widened(x), widened(y)), Half);
  };
  const Half lower = power(__builtin_shufflevector(size, size, Lane...), __builtin_shufflevector(b, b, Lane...));
  const Half upper =
      power(__builtin_shufflevector(size, size, (kHalf + Lane)...), __builtin_shufflevector(b, b, (kHalf + Lane)...));
  return __builtin_shufflevector(lower, upper, Lane..., (kHalf + Lane)...);
}

template <class V>
[[gnu::noinline]] V fmod_by_lane(V a, V b) {
  for (unsigned lane = 0; lane < sizeof a / sizeof a[0]; ++lane)
    a[lane] = static_cast<Format<V>::Lane>(__builtin_fmod(a[lane], b[lane]));
  return a;
}

}  // namespace math

inline Floats pow(Floats a, Floats b) {
  constexpr float kInfinity = __builtin_inff();
  const Floats size = abs(a);
  const Floats power = choose((b == 0) | (size == 1), splat(1.0F),
                              math::positive_power(size, b, std::make_integer_sequence<int, kLanes<double>>{}));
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
