// Functions of vectors. The hot ones for float32 are computed in SIMD, to within a few ulp; the rest lane by lane.
#pragma once

#include "cpu/simd/vector.h"

namespace hetu::simd::HETU_SIMD_LEVEL {

template <class Mask, class V>
V choose(Mask mask, V a, V b) {
  return mask ? a : b;
}

template <class V>
V abs(V x) {
  return x < 0 ? -x : x;
}

#define HETU_BY_LANE(Type, Element, name, function)                                   \
  inline Type name(Type x) {                                                          \
    for (int lane = 0; lane < kLanes<Element>; ++lane) x[lane] = (function)(x[lane]); \
    return x;                                                                         \
  }
HETU_BY_LANE(Floats, float, log, __builtin_logf)
HETU_BY_LANE(Floats, float, log1p, __builtin_log1pf)
HETU_BY_LANE(Floats, float, sin, __builtin_sinf)
HETU_BY_LANE(Doubles, double, sin, __builtin_sin)
HETU_BY_LANE(Floats, float, cos, __builtin_cosf)
HETU_BY_LANE(Doubles, double, cos, __builtin_cos)
HETU_BY_LANE(Floats, float, erf, __builtin_erff)
HETU_BY_LANE(Doubles, double, erf, __builtin_erf)
HETU_BY_LANE(Floats, float, floor, __builtin_floorf)
HETU_BY_LANE(Doubles, double, floor, __builtin_floor)
HETU_BY_LANE(Floats, float, rint, __builtin_rintf)
HETU_BY_LANE(Doubles, double, rint, __builtin_rint)
HETU_BY_LANE(Doubles, double, log, __builtin_log)
HETU_BY_LANE(Doubles, double, log1p, __builtin_log1p)
HETU_BY_LANE(Doubles, double, sqrt, __builtin_sqrt)
HETU_BY_LANE(Doubles, double, exp, __builtin_exp)
HETU_BY_LANE(Doubles, double, tanh, __builtin_tanh)
#ifdef __AVX512F__
inline Floats sqrt(Floats x) { return _mm512_maskz_sqrt_ps(0xffff, x); }
#elif defined(__AVX2__)
inline Floats sqrt(Floats x) { return _mm256_sqrt_ps(x); }
#else
HETU_BY_LANE(Floats, float, sqrt, __builtin_sqrtf)
#endif
#undef HETU_BY_LANE

inline Floats pow(Floats a, Floats b) {
  for (int lane = 0; lane < kLanes<float>; ++lane) a[lane] = __builtin_powf(a[lane], b[lane]);
  return a;
}

inline Doubles pow(Doubles a, Doubles b) {
  for (int lane = 0; lane < kLanes<double>; ++lane) a[lane] = __builtin_pow(a[lane], b[lane]);
  return a;
}

template <class V>
V fmod(V a, V b) {
  for (unsigned lane = 0; lane < sizeof a / sizeof a[0]; ++lane) a[lane] = __builtin_fmod(a[lane], b[lane]);
  return a;
}

/// e^x as 2^n (1 + excess), for x from -87 to 89.
struct Exponential {
  explicit Exponential(Floats x) {
    // Adding 1.5 * 2^23 rounds to an integer, which the low bits then hold.
    constexpr float kRounder = 0x1.8p23F;
    const Floats rounded = x * 1.44269504F + kRounder;
    const Floats n = rounded - kRounder;
    // ln 2 in two parts, the first so short that its product with n is exact.
    const Floats r = x - n * 0x1.62e4p-1F - n * 1.42860682e-6F;
    const Floats tail =
        ((((r * (1.0F / 5040) + 1.0F / 720) * r + 1.0F / 120) * r + 1.0F / 24) * r + 1.0F / 6) * r + 0.5F;
    excess = r * r * tail + r;
    half_power = __builtin_bit_cast(Floats, ((__builtin_bit_cast(Ints, rounded) + 126) & 0xff) << 23);
  }

  Floats excess;
  Floats half_power;  ///< 2^(n - 1), since 2^128 is no float
};

/// Results near the denormal range, which is slow on many processors, become zero.
inline Floats exp(Floats x) {
  const Ints vanishes = x < -86.9F;
  const Exponential e(choose(vanishes, Floats{}, choose(x > 89.0F, splat(89.0F), x)));
  return choose(vanishes, Floats{}, (e.excess * 2.0F + 2.0F) * e.half_power);
}

inline Floats tanh(Floats x) {
  const Floats size = abs(x);
  const Exponential e(choose(size > 10.0F, splat(20.0F), size + size));
  const Floats power = e.half_power + e.half_power;
  const Floats exp_minus_one = power * e.excess + (power - 1.0F);
  const Floats result = exp_minus_one / (exp_minus_one + 2.0F);
  return choose(x < 0.0F, -result, result);
}

template <class V>
V sigmoid(V x) {
  return 1 / (1 + exp(-x));
}

}  // namespace hetu::simd::HETU_SIMD_LEVEL
