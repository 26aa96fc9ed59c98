// The transforms of Winograd's method, on a vector of channels.
//
// Correlating `Size` inputs with `Kernel` taps gives `Size - Kernel + 1` outputs. With taps and outputs read as the
// coefficients of polynomials, that takes one multiplication for each of `Size` points: 0 if that size is even, pairs
// of opposite numbers, and infinity.
#pragma once

#include "cpu/simd/vector.h"

namespace hetu::simd::HETU_SIMD_LEVEL {

template <int Count>
struct Line {
  [[gnu::always_inline]] Floats& operator[](int i) { return values[i]; }
  [[gnu::always_inline]] const Floats& operator[](int i) const { return values[i]; }

  Floats values[Count];
};

template <int Size>
inline constexpr int kFirstPair = 1 - Size % 2;

/// The positive point of a pair. Against the usual 1 and 2, these two have a quarter of the largest error, and their
/// powers are still exact in float32.
template <int Size>
constexpr float point_of(int pair) {
  if (Size == 4) return 1;
  return pair == 0 ? 0.625F : 1.5F;
}

constexpr float power_of(float base, int exponent) {
  float power = 1;
  for (int i = 0; i < exponent; ++i) power *= base;
  return power;
}

/// The divisor of a point's Lagrange polynomial, which `spread` leaves out.
template <int Size>
constexpr double divisor_of(int point) {
  if (point == Size - 1) return 1;
  const double a = power_of(point_of<Size>(0), 2);
  if (Size == 4) return point == 0 ? -a : 2 * a;
  const double b = power_of(point_of<Size>(1), 2);
  if (Size == 5) return (point % 2 == 0 ? 2 : -2) * point_of<Size>(point / 2) * (point < 2 ? a - b : b - a);
  if (point == 0) return a * b;
  return point <= 2 ? 2 * a * (a - b) : 2 * b * (b - a);
}

/// From inputs to points: each weighs the inputs by the coefficients of its Lagrange polynomial.
template <int Size>
[[gnu::always_inline]] inline Line<Size> spread(const Line<Size>& d) {
  if constexpr (Size == 4) {
    return {{d[2] - d[0], d[2] + d[1], d[2] - d[1], d[3] - d[1]}};
  } else {
    constexpr float kA = point_of<Size>(0);
    constexpr float kB = point_of<Size>(1);
    const auto outer = [&](int i) { return d[i + 4] - (kA * kA + kB * kB) * d[i + 2] + (kA * kA * kB * kB) * d[i]; };
    // Without the point 0, the polynomials have one factor less.
    constexpr int kTop = Size - 2;
    const Floats even_a = d[kTop] - (kB * kB) * d[kTop - 2];
    const Floats odd_a = d[kTop - 1] - (kB * kB) * d[kTop - 3];
    const Floats even_b = d[kTop] - (kA * kA) * d[kTop - 2];
    const Floats odd_b = d[kTop - 1] - (kA * kA) * d[kTop - 3];
    const Line<4> p{{even_a + kA * odd_a, even_a - kA * odd_a, even_b + kB * odd_b, even_b - kB * odd_b}};
    if constexpr (Size == 5) return {{p[0], p[1], p[2], p[3], outer(0)}};
    else return {{outer(0), p[0], p[1], p[2], p[3], outer(1)}};
  }
}

/// The values of a polynomial at the points.
template <int Size, int Count>
[[gnu::always_inline]] inline Line<Size> evaluate(const Line<Count>& coefficients) {
  Line<Size> values;
  values[0] = coefficients[0];
  values[Size - 1] = coefficients[Count - 1];
#pragma GCC unroll 8
  for (int pair = 0; pair < (Size - 1) / 2; ++pair) {
    const float point = point_of<Size>(pair);
    Floats parts[2] = {coefficients[0], coefficients[1]};
#pragma GCC unroll 8
    for (int i = 2; i < Count; ++i) parts[i % 2] += power_of(point, i - i % 2) * coefficients[i];
    values[2 * pair + kFirstPair<Size>] = parts[0] + point * parts[1];
    values[2 * pair + kFirstPair<Size> + 1] = parts[0] - point * parts[1];
  }
  return values;
}

/// The transpose of `evaluate`.
template <int Count, int Size>
[[gnu::always_inline]] inline Line<Count> collect(const Line<Size>& values) {
  Line<Count> sums;
#pragma GCC unroll 8
  for (int i = 0; i < Count; ++i) {
    // Adding to -0 changes nothing, so the compiler drops it.
    sums[i] = i == Count - 1 ? values[Size - 1] : -Floats{};
    if (i == 0 && kFirstPair<Size> == 1) sums[i] = values[0];
#pragma GCC unroll 8
    for (int pair = 0; pair < (Size - 1) / 2; ++pair) {
      const Floats plus = values[2 * pair + kFirstPair<Size>];
      const Floats minus = values[2 * pair + kFirstPair<Size> + 1];
      sums[i] += power_of(point_of<Size>(pair), i) * (i % 2 == 0 ? plus + minus : plus - minus);
    }
  }
  return sums;
}

}  // namespace hetu::simd::HETU_SIMD_LEVEL
