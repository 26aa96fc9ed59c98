// Exponentials, logarithms and rounding of vectors, to within a few ulp.
#pragma once

#include "cpu/simd/float_format.h"

namespace hetu::simd::HETU_SIMD_LEVEL {

inline Ints bits_of(Floats x) { return __builtin_bit_cast(Ints, x); }
inline Floats from_bits(Ints bits) { return __builtin_bit_cast(Floats, bits); }

/// Keeps only the exponent's bits, which are those that infinity has.
template <class V>
V binade(V x) {
  return __builtin_bit_cast(V, __builtin_bit_cast(Ints, x) & __builtin_bit_cast(Ints, V{} + __builtin_inff()));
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

namespace math {

inline constexpr double kLn2 = 0.6931471805599453;

template <class V>
V ln2_high() {
  return every<V>(kIsDouble<V> ? 0x1.62e42feep-1 : kLn2High);
}

template <class V>
V ln2_low() {
  return every<V>(kIsDouble<V> ? 0x1.a39ef35793c76p-33 : kLn2Low);
}

constexpr double exp_coefficient(int power) { return 1 / factorial(power + 2); }

/// e^r - 1, for r up to half of ln 2 in size.
template <class V>
V small_expm1(V r) {
  return r * r * series<(kIsDouble<V> ? 12 : 6), exp_coefficient>(r) + r;
}

/// e^x as 2^n (1 + excess).
template <class V>
struct Exponential {
  explicit Exponential(V x)
      : n(x * every<V>(1 / kLn2) + rounder<V>() - rounder<V>()),
        excess(small_expm1(x - n * ln2_high<V>() - n * ln2_low<V>())) {}

  /// e^x - 1, without the cancellation near zero, if 2^n is normal.
  V minus_one() const {
    const V power = power_of_two(n);
    return power * excess + (power - 1);
  }

  V n;
  V excess;
};

/// A float near the denormal range, which is slow on many processors, becomes zero.
template <class V>
V exp(V x) {
  if constexpr (kIsDouble<V>) {
    const Exponential e(at_least(at_most(x, 710), -746));
    return scaled(e.excess + 1, e.n);
  } else {
    const auto vanishes = x < -86.9F;
    const Exponential e(choose(vanishes, V{}, at_most(x, 89)));
    return choose(vanishes, V{}, scaled<true>(e.excess + 1, e.n));
  }
}

template <class V>
V tanh(V x) {
  const V size = at_most(abs(x), 20);
  const V exp_minus_one = Exponential(size + size).minus_one();
  return with_sign_of(x, exp_minus_one / (exp_minus_one + 2));
}

constexpr double artanh_coefficient(int power) { return 2.0 / (2 * power + 3); }

/// ln(1 + f) - f, for the f of a `Split`.
template <int Terms, class V>
V log_tail(V f) {
  // ln(1 + f) = 2 artanh(s), and 2s = f - s f keeps the leading term exact.
  const V s = f / (f + 2);
  const V square = s * s;
  return s * (square * series<Terms, artanh_coefficient>(square) - f);
}

template <class V>
V log(V x) {
  const auto [n, f] = Split(x);
  return n * ln2_high<V>() + (f + (log_tail<(kIsDouble<V> ? 10 : 4)>(f) + n * ln2_low<V>()));
}

template <class V>
V log1p(V x) {
  const V sum = x + 1;
  // What rounding the sum lost, times the logarithm's slope. It is NaN where the logarithm is not finite.
  const V lost = (x - (sum - 1)) / sum;
  return log(sum) + choose(abs(lost) < 1, lost, V{});
}

}  // namespace math

// clang-format off
#define HETU_FOR_VECTORS(name, function)                         \
  inline Floats name(Floats x) { return math::function(x); }     \
  inline Doubles name(Doubles x) { return math::function(x); }
HETU_FOR_VECTORS(sqrt, sqrt)
HETU_FOR_VECTORS(rint, rounded<false>)
HETU_FOR_VECTORS(floor, rounded<true>)
HETU_FOR_VECTORS(exp, exp)
HETU_FOR_VECTORS(tanh, tanh)
HETU_FOR_VECTORS(log, log)
HETU_FOR_VECTORS(log1p, log1p)
#undef HETU_FOR_VECTORS
// clang-format on

/// As 1 - exp(-|x| p(|x|)), which rises smoothly to exactly 1. The polynomial minimises the result's relative error.
inline Floats erf(Floats x) {
  const Floats size = math::at_most(abs(x), 4);
  const Floats rate = polynomial(size, -1.12837923F, -0.636615157F, -0.102829233F, 0.0193799343F, -3.09283612e-4F,
                                 -1.16134074e-3F, 3.43439606e-4F, -3.48032518e-5F);
  return with_sign_of(x, math::Exponential(size * rate).minus_one());
}

[[gnu::noinline]] inline Doubles erf(Doubles x) {
  for (int lane = 0; lane < kLanes<double>; ++lane) x[lane] = __builtin_erf(x[lane]);
  return x;
}

template <class V>
V sigmoid(V x) {
  return 1 / (1 + exp(-x));
}

}  // namespace hetu::simd::HETU_SIMD_LEVEL
