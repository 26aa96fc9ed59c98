// What the functions of vectors are built from, for floats and doubles alike. Some are one instruction on x86.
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

template <class V>
V with_sign_of(V sign, V size) {
  const auto bit = __builtin_bit_cast(Ints, -V{});
  return __builtin_bit_cast(V, (__builtin_bit_cast(Ints, size) & ~bit) | (__builtin_bit_cast(Ints, sign) & bit));
}

namespace math {

template <class V>
struct Format;

template <>
struct Format<Floats> {
  using Lane = float;
  using Bits [[gnu::vector_size(kVectorBytes)]] = uint32_t;
  static constexpr int kFraction = 23;
  static constexpr int kBias = 127;
};

template <>
struct Format<Doubles> {
  using Lane = double;
  using Bits [[gnu::vector_size(kVectorBytes)]] = uint64_t;
  static constexpr int kFraction = 52;
  static constexpr int kBias = 1023;
};

template <class V>
inline constexpr bool kIsDouble = __is_same(V, Doubles);

/// `number` in every lane.
template <class V>
V every(double number) {
  return splat(static_cast<Format<V>::Lane>(number));
}

template <class V>
Format<V>::Bits bits(V x) {
  return __builtin_bit_cast(typename Format<V>::Bits, x);
}

/// From here on, numbers have no fraction.
template <class V>
inline constexpr double kWhole = kIsDouble<V> ? 0x1p52 : 0x1p23;

/// Adding this rounds a number below half of `kWhole` to an integer, which the low bits then hold.
template <class V>
V rounder() {
  return every<V>(1.5 * kWhole<V>);
}

/// The polynomial with `Count` coefficients, of which `Coefficient(0)` is the constant one.
template <int Count, double (*Coefficient)(int), int Power = 0, class V>
[[gnu::always_inline]] inline V series(V x) {
  constexpr double kCoefficient = Coefficient(Power);
  if constexpr (Power + 1 == Count) return every<V>(kCoefficient);
  else return series<Count, Coefficient, Power + 1>(x) * x + every<V>(kCoefficient);
}

constexpr double factorial(int n) {
  double product = 1;
  for (int factor = 2; factor <= n; ++factor) product *= factor;
  return product;
}

// clang-format off
#ifdef __AVX512F__
#define HETU_X86(name, ...)                                                                       \
  if constexpr (kIsDouble<V>) return _mm512_maskz_##name##_pd(0xff, __VA_ARGS__);                 \
  else return _mm512_maskz_##name##_ps(0xffff, __VA_ARGS__)
#elif defined(__AVX2__)
#define HETU_X86(name, ...)                                                                       \
  if constexpr (kIsDouble<V>) return _mm256_##name##_pd(__VA_ARGS__);                             \
  else return _mm256_##name##_ps(__VA_ARGS__)
#endif
// clang-format on

/// These two keep a NaN.
template <class V>
V at_most(V x, double limit) {
#ifdef __AVX2__
  HETU_X86(min, every<V>(limit), x);
#else
  return choose(x > every<V>(limit), every<V>(limit), x);
#endif
}

template <class V>
V at_least(V x, double limit) {
#ifdef __AVX2__
  HETU_X86(max, every<V>(limit), x);
#else
  return choose(x < every<V>(limit), every<V>(limit), x);
#endif
}

template <class V>
V sqrt(V x) {
#ifdef __AVX2__
  HETU_X86(sqrt, x);
#else
  for (unsigned lane = 0; lane < sizeof x / sizeof x[0]; ++lane) {
    if constexpr (kIsDouble<V>) x[lane] = __builtin_sqrt(x[lane]);
    else x[lane] = __builtin_sqrtf(x[lane]);
  }
  return x;
#endif
}

/// To the nearest integer, or if `Down` to the one below.
template <bool Down, class V>
V rounded(V x) {
#ifdef __AVX512F__
  HETU_X86(roundscale, x, Down ? 9 : 8);
#elif defined(__AVX2__)
  HETU_X86(round, x, Down ? 9 : 8);
#else
  const V whole = every<V>(kWhole<V>);
  const V nearest = choose(abs(x) < whole, with_sign_of(x, abs(x) + whole - whole), x);
  return Down ? choose(nearest > x, nearest - 1, nearest) : nearest;
#endif
}

#ifdef __AVX2__
/// a b + c, rounded once.
template <class V>
V fused(V a, V b, V c) {
  HETU_X86(fmadd, a, b, c);
}
#endif

template <class Mask>
bool any(Mask mask) {
#ifdef __AVX512F__
  return _mm512_movepi32_mask(__builtin_bit_cast(__m512i, mask)) != 0;
#elif defined(__AVX2__)
  return _mm256_movemask_ps(__builtin_bit_cast(__m256, mask)) != 0;
#else
  uint64_t halves[2];
  __builtin_memcpy(halves, &mask, sizeof halves);
  return (halves[0] | halves[1]) != 0;
#endif
}

/// As many floats or doubles as a vector has doubles.
template <class Half>
Doubles widened(Half half) {
#ifdef __AVX512F__
  // GCC would convert each half of them by itself.
  if constexpr (sizeof half < sizeof(Doubles)) return _mm512_maskz_cvtps_pd(0xff, half);
#endif
  return __builtin_convertvector(half, Doubles);
}

/// 2^n, for a whole n that makes it normal.
template <class V>
V power_of_two(V n) {
  return __builtin_bit_cast(V, bits(n + (rounder<V>() + Format<V>::kBias)) << Format<V>::kFraction);
}

/// x 2^n, for a whole n up to twice the largest exponent in size; or if `Near`, for which 2^(n - 1) is normal.
template <bool Near = false, class V>
V scaled(V x, V n) {
#ifdef __AVX512F__
  HETU_X86(scalef, x, n);
#else
  if (Near) return (x + x) * power_of_two(n - 1);
  const V half = n * every<V>(0.5) + rounder<V>() - rounder<V>();
  return x * power_of_two(half) * power_of_two(n - half);
#endif
}

#undef HETU_X86

/// x as 2^n (1 + f), with 1 + f from 1 / sqrt(2) to sqrt(2). Where the logarithm is not finite, n is that.
template <class V>
struct Split {
  explicit Split(V x) {
#ifdef __AVX512F__
    x += 0;  // -0 is no negative number
    V m;
    if constexpr (kIsDouble<V>) {
      m = _mm512_maskz_getmant_pd(0xff, x, _MM_MANT_NORM_1_2, _MM_MANT_SIGN_nan);
      n = _mm512_maskz_getexp_pd(0xff, x);
    } else {
      m = _mm512_maskz_getmant_ps(0xffff, x, _MM_MANT_NORM_1_2, _MM_MANT_SIGN_nan);
      n = _mm512_maskz_getexp_ps(0xffff, x);
    }
    const auto halves = m > every<V>(1.4142135623730951);
    n = choose(halves, n + 1, n);
    f = choose(halves, m * every<V>(0.5), m) - 1;
#else
    constexpr int kFraction = Format<V>::kFraction;
    const V whole = every<V>(kWhole<V>);
    const V infinity = every<V>(__builtin_inf());
    const auto lowest = bits(every<V>(0.7071067811865476));
    const auto denormal = x < every<V>(kIsDouble<V> ? 0x1p-1022 : 0x1p-126);
    const auto offset = bits(choose(denormal, x * whole, x)) + (bits(every<V>(1)) - lowest);
    const V biased = __builtin_bit_cast(V, offset >> kFraction | bits(whole)) - whole;
    n = biased - choose(denormal, every<V>(Format<V>::kBias + kFraction), every<V>(Format<V>::kBias));
    n = choose(x > 0, choose(x < infinity, n, x), choose(x == 0, -infinity, every<V>(__builtin_nan(""))));
    f = __builtin_bit_cast(V, (offset & ~bits(-infinity)) + lowest) - 1;
#endif
  }

  V n;
  V f;
};

}  // namespace math
}  // namespace hetu::simd::HETU_SIMD_LEVEL
