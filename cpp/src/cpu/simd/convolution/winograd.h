// The transforms of Winograd's method, on a vector of channels.
//
// Correlating `Size` inputs with `Kernel` taps gives `Size - Kernel + 1` outputs. With taps and outputs read as the
// coefficients of polynomials, that takes one multiplication for each of `Size` points: 0, pairs of opposite numbers,
// and infinity.
#pragma once

#include "cpu/simd/vector.h"

namespace hetu::simd::HETU_SIMD_LEVEL {

template <int Count>
struct Line {
  [[gnu::always_inline]] Floats& operator[](int i) { return values[i]; }
  [[gnu::always_inline]] const Floats& operator[](int i) const { return values[i]; }

  Floats values[Count];
};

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
    const Floats even_a = d[4] - (kB * kB) * d[2];
    const Floats odd_a = d[3] - (kB * kB) * d[1];
    const Floats even_b = d[4] - (kA * kA) * d[2];
    const Floats odd_b = d[3] - (kA * kA) * d[1];
    return {{outer(0), even_a + kA * odd_a, even_a - kA * odd_a, even_b + kB * odd_b, even_b - kB * odd_b, outer(1)}};
  }
}

/// The values of a polynomial at the points.
template <int Size, int Count>
[[gnu::always_inline]] inline Line<Size> evaluate(const Line<Count>& coefficients) {
  Line<Size> values;
  values[0] = coefficients[0];
  values[Size - 1] = coefficients[Count - 1];
#pragma GCC unroll 8
  for (int pair = 0; pair < Size / 2 - 1; ++pair) {
    const float point = point_of<Size>(pair);
    Floats parts[2] = {coefficients[0], coefficients[1]};
#pragma GCC unroll 8
    for (int i = 2; i < Count; ++i) parts[i % 2] += power_of(point, i - i % 2) * coefficients[i];
    values[2 * pair + 1] = parts[0] + point * parts[1];
    values[2 * pair + 2] = parts[0] - point * parts[1];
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
    if (i == 0) sums[i] = values[0];
#pragma GCC unroll 8
    for (int pair = 0; pair < Size / 2 - 1; ++pair) {
      const Floats plus = values[2 * pair + 1];
      const Floats minus = values[2 * pair + 2];
      sums[i] += power_of(point_of<Size>(pair), i) * (i % 2 == 0 ? plus + minus : plus - minus);
    }
  }
  return sums;
}

/// A method: the side of its tiles and of its kernel, and the axes along which those have more than one pixel.
template <int Tile, int Kernel, bool Down = true, bool Across = true>
struct Grid {
  static constexpr int kTile = Tile;
  static constexpr int kKernel = Kernel;
  static constexpr int kSize = Tile + Kernel - 1;

  static constexpr int rows(int side) { return Down ? side : 1; }
  static constexpr int columns(int side) { return Across ? side : 1; }
  static constexpr int point(int row, int column) { return row * columns(kSize) + column; }

  /// Applies `transform` to the columns of `read(row, column)`, then to the rows, and hands each row of the result to
  /// `write(row, line)`.
  template <int From, int To, class Read, class Transform, class Write>
  [[gnu::always_inline]] static void apply(const Read& read, const Transform& transform, const Write& write) {
    constexpr int kColumns = columns(From);
    constexpr int kRows = rows(To);
    Line<kColumns> lines[kRows];
    if constexpr (Down) {
#pragma GCC unroll 1
      for (int column = 0; column < kColumns; ++column) {
        Line<From> line;
#pragma GCC unroll 8
        for (int row = 0; row < From; ++row) line[row] = read(row, column);
        const Line<To> transformed = transform(line);
#pragma GCC unroll 8
        for (int row = 0; row < To; ++row) lines[row][column] = transformed[row];
      }
    } else {
#pragma GCC unroll 8
      for (int column = 0; column < From; ++column) lines[0][column] = read(0, column);
    }
#pragma GCC unroll 1
    for (int row = 0; row < kRows; ++row) {
      if constexpr (Across) write(row, transform(lines[row]));
      else write(row, lines[row]);
    }
  }
};

}  // namespace hetu::simd::HETU_SIMD_LEVEL
