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
  return __builtin_bit_cast(V, __builtin_bit_cast(Ints, x) & ~__builtin_bit_cast(Ints, -V{}));
}

#define HETU_BY_LANE(Type, Element, name, function)                                   \
  inline Type name(Type x) {                                                          \
    for (int lane = 0; lane < kLanes<Element>; ++lane) x[lane] = (function)(x[lane]); \
    return x;                                                                         \
  }
HETU_BY_LANE(Doubles, double, sin, __builtin_sin)
HETU_BY_LANE(Doubles, double, cos, __builtin_cos)
HETU_BY_LANE(Doubles, double, erf, __builtin_erf)
HETU_BY_LANE(Doubles, double, floor, __builtin_floor)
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

inline Ints bits_of(Floats x) { return __builtin_bit_cast(Ints, x); }
inline Floats from_bits(Ints bits) { return __builtin_bit_cast(Floats, bits); }

/// Keeps only the exponent's bits, which are those that infinity has.
template <class V>
V binade(V x) {
  return __builtin_bit_cast(V, __builtin_bit_cast(Ints, x) & __builtin_bit_cast(Ints, V{} + __builtin_inff()));
}

inline Floats with_sign_of(Floats sign, Floats size) {
  return from_bits((bits_of(size) & INT32_MAX) | (bits_of(sign) & INT32_MIN));
}

/// The coefficients start with the constant one.
template <class... Floating>
Floats polynomial(Floats x, float constant, Floating... higher) {
  if constexpr (sizeof...(higher) == 0) return splat(constant);
  else return polynomial(x, higher...) * x + constant;
}

/// Adding this rounds a number below 2^22 to an integer, which the low bits then hold.
inline constexpr float kRounder = 0x1.8p23F;

/// ln 2 in two parts, the first so short that its product with any exponent is exact.
inline constexpr float kLn2High = 0x1.62e4p-1F;
inline constexpr float kLn2Low = 1.42860682e-6F;

inline Floats rint(Floats x) {
  // From 2^23 on, floats have no fraction.
  const Floats size = abs(x);
  return choose(size < 0x1p23F, with_sign_of(x, size + 0x1p23F - 0x1p23F), x);
}

inline Floats floor(Floats x) {
  const Floats nearest = rint(x);
  return choose(nearest > x, nearest - 1.0F, nearest);
}

/// e^x as 2^n (1 + excess), for x from -87 to 89.
struct Exponential {
  explicit Exponential(Floats x) {
    const Floats rounded = x * 1.44269504F + kRounder;
    const Floats n = rounded - kRounder;
    const Floats r = x - n * kLn2High - n * kLn2Low;
    excess = r * r * polynomial(r, 0.5F, 1.0F / 6, 1.0F / 24, 1.0F / 120, 1.0F / 720, 1.0F / 5040) + r;
    half_power = from_bits(((bits_of(rounded) + 126) & 0xff) << 23);
  }

  /// e^x - 1, without the cancellation near zero.
  Floats minus_one() const {
    const Floats power = half_power + half_power;
    return power * excess + (power - 1.0F);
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
  const Floats exp_minus_one = Exponential(choose(size > 10.0F, splat(20.0F), size + size)).minus_one();
  const Floats result = exp_minus_one / (exp_minus_one + 2.0F);
  return choose(x < 0.0F, -result, result);
}

/// As 1 - exp(-|x| p(|x|)), which rises smoothly to exactly 1. The polynomial minimises the result's relative error.
inline Floats erf(Floats x) {
  const Floats unbounded = with_sign_of(Floats{}, x);
  const Floats size = choose(unbounded > 4.0F, splat(4.0F), unbounded);
  const Floats rate = polynomial(size, -1.12837923F, -0.636615157F, -0.102829233F, 0.0193799343F, -3.09283612e-4F,
                                 -1.16134074e-3F, 3.43439606e-4F, -3.48032518e-5F);
  return with_sign_of(x, Exponential(size * rate).minus_one());
}

inline Floats log(Floats x) {
  constexpr float kInfinity = __builtin_inff();
  // x = 2^n (1 + f), with 1 + f from 1 / sqrt(2), whose bits these are, to sqrt(2).
  constexpr int32_t kLowest = 0x3f3504f3;
  const Ints denormal = x < 0x1p-126F;
  const Ints offset = (bits_of(choose(denormal, x * 0x1p23F, x)) & INT32_MAX) - kLowest;
  const Floats n = __builtin_convertvector((offset >> 23) - (denormal & 23), Floats);
  const Floats f = from_bits((offset & 0x7fffff) + kLowest) - 1.0F;
  // ln(1 + f) = 2 artanh(s), and 2s = f - s f keeps the leading term exact.
  const Floats s = f / (f + 2.0F);
  const Floats square = s * s;
  const Floats tail = s * (square * polynomial(square, 2.0F / 3, 2.0F / 5, 2.0F / 7, 2.0F / 9) - f);
  const Floats result = n * kLn2High + (f + (tail + n * kLn2Low));
  const Floats unless_positive = choose(x == 0.0F, splat(-kInfinity), splat(__builtin_nanf("")));
  return choose(x > 0.0F, choose(x < kInfinity, result, x), unless_positive);
}

inline Floats log1p(Floats x) {
  const Floats sum = x + 1.0F;
  // What rounding the sum lost, times the logarithm's slope. It is NaN where the logarithm is not finite.
  const Floats lost = (x - (sum - 1.0F)) / sum;
  return log(sum) + choose(abs(lost) < 1.0F, lost, Floats{});
}

/// sin(x + QuarterTurns * pi / 2).
template <int QuarterTurns>
Floats shifted_sine(Floats x) {
  const Floats rounded = x * 0.636619772F + kRounder;
  // In double precision, since x - n pi / 2 cancels. The first part of pi / 2 has an exact product with n.
  using Wide [[gnu::vector_size(2 * kVectorBytes)]] = double;
  const Wide n = __builtin_convertvector(rounded - kRounder, Wide);
  const Floats r = __builtin_convertvector(
      __builtin_convertvector(x, Wide) - n * 0x1.921fb544p0 - n * 0x1.0b4611a626331p-34, Floats);
  const Floats square = r * r;
  const Floats sine = r * polynomial(square, 1.0F, -1.0F / 6, 1.0F / 120, -1.0F / 5040, 1.0F / 362880);
  const Floats cosine = polynomial(square, 1.0F, -0.5F, 1.0F / 24, -1.0F / 720, 1.0F / 40320, -1.0F / 3628800);
  const Ints quadrant = (bits_of(rounded) & 3) + QuarterTurns;
  const Floats size = choose((quadrant & 1) != 0, cosine, sine);
  Floats result = choose((quadrant & 2) != 0, -size, size);

  const Ints too_large = abs(x) > 65536.0F;
  const auto either = [](Floats a, Floats b) { return from_bits(bits_of(a) | bits_of(b)); };
  if (fold_lanes<float>(choose(too_large, splat(1.0F), Floats{}), either) == 0) return result;
  for (int lane = 0; lane < kLanes<float>; ++lane) {
    if (too_large[lane] != 0) result[lane] = QuarterTurns == 0 ? __builtin_sinf(x[lane]) : __builtin_cosf(x[lane]);
  }
  return result;
}

inline Floats sin(Floats x) { return shifted_sine<0>(x); }
inline Floats cos(Floats x) { return shifted_sine<1>(x); }

template <class V>
V sigmoid(V x) {
  return 1 / (1 + exp(-x));
}

}  // namespace hetu::simd::HETU_SIMD_LEVEL
