// Winograd's method along one axis, with and without a stride, and on a grid of two.
//
// A rule takes `kInputs` pixels to `kPoints` values, multiplies each by one of the `kWeights` that it makes of
// `kKernel` taps, and takes the products to `kTile` outputs. The filter's gradient runs the last two backwards.
#pragma once

#include "cpu/simd/convolution/winograd.h"

namespace hetu::simd::HETU_SIMD_LEVEL {

/// `Count` values of `line`, from `First` on and `Step` apart.
template <int First, int Count, int Step = 1, int Size>
[[gnu::always_inline]] inline Line<Count> picked(const Line<Size>& line) {
  Line<Count> values;
#pragma GCC unroll 16
  for (int i = 0; i < Count; ++i) values[i] = line[First + i * Step];
  return values;
}

template <int A, int B>
[[gnu::always_inline]] inline Line<A + B> joined(const Line<A>& a, const Line<B>& b) {
  Line<A + B> values;
#pragma GCC unroll 16
  for (int i = 0; i < A + B; ++i) values[i] = i < A ? a[i] : b[i - A];
  return values;
}

template <int A, int B>
[[gnu::always_inline]] inline Line<A + B> alternated(const Line<A>& even, const Line<B>& odd) {
  Line<A + B> values;
#pragma GCC unroll 16
  for (int i = 0; i < A + B; ++i) values[i] = i % 2 == 0 ? even[i / 2] : odd[i / 2];
  return values;
}

/// For stride 1.
template <int Tile, int Kernel>
struct PlainRule {
  static constexpr int kTile = Tile;
  static constexpr int kKernel = Kernel;
  static constexpr int kStride = 1;
  static constexpr int kPoints = Tile + Kernel - 1;
  static constexpr int kInputs = kPoints;
  static constexpr int kWeights = kPoints;

  /// The input that a tap of an output's window reads, or -1.
  static constexpr int source(int output, int tap) { return output + tap; }
  static constexpr int weight_of(int point) { return point; }
  static constexpr double divisor(int weight) { return divisor_of<kPoints>(weight); }

  [[gnu::always_inline]] static auto from_inputs(const Line<kInputs>& inputs) { return spread(inputs); }
  [[gnu::always_inline]] static auto from_taps(const Line<Kernel>& taps) { return evaluate<kPoints>(taps); }
  [[gnu::always_inline]] static auto to_taps(const Line<kWeights>& weights) { return collect<Kernel>(weights); }
  [[gnu::always_inline]] static auto from_outputs(const Line<Tile>& outputs) { return evaluate<kPoints>(outputs); }
  [[gnu::always_inline]] static auto to_outputs(const Line<kPoints>& points) { return collect<Tile>(points); }
};

/// One tap leaves nothing to save.
template <int Tile>
struct PlainRule<Tile, 1> {
  static constexpr int kKernel = 1;
  static constexpr int kPoints = Tile;
  static constexpr int kWeights = 1;

  static constexpr int weight_of(int /*point*/) { return 0; }
  static constexpr double divisor(int /*weight*/) { return 1; }

  [[gnu::always_inline]] static auto from_inputs(const Line<Tile>& inputs) { return inputs; }
  [[gnu::always_inline]] static auto from_taps(const Line<1>& taps) { return taps; }
  [[gnu::always_inline]] static auto to_taps(const Line<1>& weights) { return weights; }
  [[gnu::always_inline]] static auto from_outputs(const Line<Tile>& outputs) { return outputs; }
  [[gnu::always_inline]] static auto to_outputs(const Line<Tile>& points) { return points; }
};

/// For stride 2: the even taps see only even pixels and the odd taps odd ones, so it is the sum of two plain rules.
template <int Tile, int Kernel>
struct HalvingRule {
  using Even = PlainRule<Tile, (Kernel + 1) / 2>;
  using Odd = PlainRule<Tile, Kernel / 2>;

  static constexpr int kTile = Tile;
  static constexpr int kKernel = Kernel;
  static constexpr int kStride = 2;
  static constexpr int kPoints = Even::kPoints + Odd::kPoints;
  static constexpr int kInputs = kPoints;
  static constexpr int kWeights = Even::kWeights + Odd::kWeights;

  static constexpr int source(int output, int tap) { return 2 * output + tap; }

  static constexpr int weight_of(int point) {
    return point < Even::kPoints ? point : Even::kWeights + Odd::weight_of(point - Even::kPoints);
  }

  static constexpr double divisor(int weight) {
    return weight < Even::kWeights ? Even::divisor(weight) : Odd::divisor(weight - Even::kWeights);
  }

  [[gnu::always_inline]] static auto from_inputs(const Line<kInputs>& inputs) {
    return joined(Even::from_inputs(picked<0, Even::kPoints, 2>(inputs)),
                  Odd::from_inputs(picked<1, Odd::kPoints, 2>(inputs)));
  }

  [[gnu::always_inline]] static auto from_taps(const Line<Kernel>& taps) {
    return joined(Even::from_taps(picked<0, Even::kKernel, 2>(taps)), Odd::from_taps(picked<1, Odd::kKernel, 2>(taps)));
  }

  [[gnu::always_inline]] static auto to_taps(const Line<kWeights>& weights) {
    return alternated(Even::to_taps(picked<0, Even::kWeights>(weights)),
                      Odd::to_taps(picked<Even::kWeights, Odd::kWeights>(weights)));
  }

  [[gnu::always_inline]] static auto from_outputs(const Line<Tile>& outputs) {
    return joined(Even::from_outputs(outputs), Odd::from_outputs(outputs));
  }

  [[gnu::always_inline]] static auto to_outputs(const Line<kPoints>& points) {
    Line<Tile> sums = Even::to_outputs(picked<0, Even::kPoints>(points));
    const Line<Tile> odd = Odd::to_outputs(picked<Even::kPoints, Odd::kPoints>(points));
#pragma GCC unroll 16
    for (int i = 0; i < Tile; ++i) sums[i] += odd[i];
    return sums;
  }
};

/// For the data gradient of three taps with stride 2 and an odd padding. Even outputs see the middle tap, and odd ones
/// the other two.
struct DoublingRule : HalvingRule<4, 3> {
  static constexpr int kTile = 8;
  static constexpr int kStride = 1;
  static constexpr int kInputs = 5;

  static constexpr int source(int output, int tap) { return (output + tap) % 2 == 1 ? (output + tap) / 2 : -1; }

  [[gnu::always_inline]] static auto from_inputs(const Line<kInputs>& inputs) {
    return joined(Even::from_inputs(inputs), picked<0, 4>(inputs));
  }

  [[gnu::always_inline]] static auto to_outputs(const Line<kPoints>& points) {
    return alternated(picked<5, 4>(points), Even::to_outputs(picked<0, 5>(points)));
  }
};

/// A rule along the axes on which tiles have more than one pixel.
template <class Rule, bool Down = true, bool Across = true>
struct Grid : Rule {
  static constexpr int rows(int side) { return Down ? side : 1; }
  static constexpr int columns(int side) { return Across ? side : 1; }

  /// Applies `Transform` to the columns of `read(row, column)`, then to the rows, and hands each row of the result to
  /// `write(row, line)`.
  template <int From, auto Transform, class Read, class Write>
  [[gnu::always_inline]] static void apply(const Read& read, const Write& write) {
    constexpr int kTo = sizeof(Transform(Line<From>{})) / sizeof(Floats);
    constexpr int kColumns = columns(From);
    constexpr int kRows = rows(kTo);
    Line<kColumns> lines[kRows];
    if constexpr (Down) {
#pragma GCC unroll 1
      for (int column = 0; column < kColumns; ++column) {
        Line<From> line;
#pragma GCC unroll 16
        for (int row = 0; row < From; ++row) line[row] = read(row, column);
        const Line<kTo> transformed = Transform(line);
#pragma GCC unroll 16
        for (int row = 0; row < kTo; ++row) lines[row][column] = transformed[row];
      }
    } else {
#pragma GCC unroll 16
      for (int column = 0; column < From; ++column) lines[0][column] = read(0, column);
    }
#pragma GCC unroll 1
    for (int row = 0; row < kRows; ++row) {
      if constexpr (Across) write(row, Transform(lines[row]));
      else write(row, lines[row]);
    }
  }
};

}  // namespace hetu::simd::HETU_SIMD_LEVEL
