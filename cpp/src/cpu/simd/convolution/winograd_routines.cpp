// The steps of Winograd's method, for each `Grid`.
#include "cpu/simd/convolution/filter_lanes.h"
#include "cpu/simd/convolution/winograd.h"

namespace hetu::simd::HETU_SIMD_LEVEL {
namespace {

constexpr int kMostTaps = 25;

/// Stores a row of the grid of points.
template <int Count>
[[gnu::always_inline]] inline void store_points(float* to, int64_t point, int row, const Line<Count>& line) {
  to += point * Count * row;
#pragma GCC unroll 8
  for (int column = 0; column < Count; ++column) store(to + column * point, line[column]);
}

template <class G, class Element>
void gather_elements(Matrices to, const Element* input, const Element* zeros, const Tiling& tiling, Interval tiles) {
  constexpr int kRows = G::rows(G::kSize);
  constexpr int kColumns = G::columns(G::kSize);
  const Tiling t = tiling;
  for_tiles(t, tiles, [&](int64_t tile, int64_t image, int64_t y, int64_t x) {
    const int64_t top = origin(t.y, t.y.input, y);
    const int64_t left = origin(t.x, t.x.input, x);
    const Element* pixels[kRows][kColumns];
    for (int i = 0; i < kRows; ++i) {
      const int64_t row = top + i * t.y.tap_distance;
      for (int j = 0; j < kColumns; ++j) {
        const int64_t column = left + j * t.x.tap_distance;
        pixels[i][j] = is_input(t.y, row) && is_input(t.x, column) ? input + input_place(t, image, row, column) : zeros;
      }
    }
    for_vectors<float>(t.channels, [&](int64_t c, auto lanes) {
      G::template apply<G::kSize, G::kSize>([&](int i, int j) { return load_floats(pixels[i][j] + c, lanes); },
                                            [](const auto& line) {
        return spread(line);
      }, [&](int i, const auto& line) { store_points(to.data + tile * to.row + c, to.point, i, line); });
    });
  });
}

template <class G>
void gather_tiles(Matrices to, StoredFloats input, const float* zeros, const Tiling& tiling, Interval tiles) {
  with_elements(input, [&]<class Element>(const Element* elements) {
    gather_elements<G>(to, elements, reinterpret_cast<const Element*>(zeros), tiling, tiles);
  });
}

/// The pixels that a tile writes. The last tiles may reach past the image.
class OutputTile {
 public:
  [[gnu::always_inline]] OutputTile(const Tiling& t, int64_t image, int64_t y, int64_t x)
      : t_(t),
        top_(origin(t.y, t.y.output, y)),
        left_(origin(t.x, t.x.output, x)),
        first_(output_place(t, image, top_, left_)) {}

  [[gnu::always_inline]] bool has_row(int i) const { return top_ + i * t_.y.output_distance < t_.y.output_extent; }
  [[gnu::always_inline]] bool has_column(int j) const { return left_ + j * t_.x.output_distance < t_.x.output_extent; }

  [[gnu::always_inline]] int64_t place(int i, int j) const {
    return first_ + output_place(t_, 0, i * t_.y.output_distance, j * t_.x.output_distance);
  }

 private:
  const Tiling& t_;
  int64_t top_;
  int64_t left_;
  int64_t first_;
};

/// Watches the points of one tile, in a few sums that do not wait for each other.
class Magnitude {
 public:
  [[gnu::always_inline]] Floats note(int row, Floats point) {
    squares_[row % 2] += point * point;
    return point;
  }

  /// Whether one is NaN or past 2^40, where the rounding of its transform would swamp the tile's other results.
  template <class Lanes>
  [[gnu::always_inline]] bool is_wild(Lanes lanes) const {
    const auto add = [](Floats a, Floats b) { return a + b; };
    return !(fold_lanes<float>(within(squares_[0] + squares_[1], lanes, 0.0F), add) < 0x1p80F);
  }

 private:
  Floats squares_[2]{};
};

[[gnu::noinline]] Floats load_any(StoredFloats from, int64_t place, int64_t count) {
  Floats vector{};
  with_elements(from, [&](const auto* elements) { vector = load_floats(elements + place, FirstLanes{count}); });
  return vector;
}

/// `count` pixels of a row of a tile by the direct method, for a vector of outputs. The first window starts at `top`
/// and `left`.
[[gnu::noinline]] void direct_row(Floats* sums, int count, const Factors& factors, const Tiling& t, int64_t image,
                                  int64_t top, int64_t left, int64_t output) {
  for (int k = 0; k < count; ++k) sums[k] = Floats{};
  for (int64_t channel = 0; channel < t.channels; ++channel) {
    float taps[kMostTaps * kWidth];
    read_taps(taps, factors.filter, {channel, channel + 1}, {output, t.outputs});
    for (int64_t i = 0, row = top; i < t.y.taps; ++i, row += t.y.tap_distance) {
      for (int64_t j = 0, column = left; is_input(t.y, row) && j < t.x.taps + count - 1;
           ++j, column += t.x.tap_distance) {
        if (!is_input(t.x, column)) continue;
        const float pixel = load_any(factors.input, input_place(t, image, row, column) + channel, 1)[0];
        for (int64_t k = larger(j - t.x.taps + 1, 0); k <= j && k < count; ++k)
          sums[k] += load(taps + tap_of(t, i, j - k) * kWidth) * pixel;
      }
    }
  }
}

template <class G>
void scatter_tiles(const Factors& factors, Panels from, const TileEpilogue& epilogue, const Tiling& tiling,
                   TileBlock block) {
  constexpr int kColumns = G::columns(G::kTile);
  const Tiling t = tiling;
  const TileEpilogue e = epilogue;
  const StoredFloats output = factors.output;
  for_tiles(t, block.tiles, [&](int64_t tile, int64_t image, int64_t y, int64_t x) {
    const OutputTile pixels(t, image, y, x);
    for_vectors<float>(block.outputs.end - block.outputs.begin, [&](int64_t column, auto lanes) {
      const float* points = column_of(from, column) + tile * kPanelColumns;
      const int64_t channel = block.outputs.begin + column;
      Magnitude magnitude;
      bool wild = false;
      const auto write = [&](int i, Line<kColumns> line) __attribute__((always_inline)) {
        if (!pixels.has_row(i)) return;
        if (i == 0) wild = magnitude.is_wild(lanes);
        if (wild) [[unlikely]] {
          Line<kColumns> direct;
          direct_row(direct.values, kColumns, factors, tiling, image, origin(t.y, t.y.input, y) + i * t.y.tap_distance,
                     origin(t.x, t.x.input, x), channel);
          line = direct;
        }
        finish_outputs(output, e, channel, lanes, [&](const auto& visit) __attribute__((always_inline)) {
#pragma GCC unroll 8
          for (int j = 0; j < kColumns; ++j) {
            if (j == 0 || pixels.has_column(j)) visit(line[j], pixels.place(i, j) + channel);
          }
        });
      };
      const auto read = [&](int i, int j) { return magnitude.note(i, load(points + G::point(i, j) * from.point)); };
      G::template apply<G::kSize, G::kTile>(read, [](const auto& line) { return collect<G::kTile>(line); }, write);
    });
  });
}

template <class G>
void gather_gradient(Panels to, StoredFloats gradient, const Tiling& tiling, TileBlock block) {
  with_elements(advanced(gradient, block.outputs.begin), [&](const auto* elements) {
    const Tiling t = tiling;
    for_tiles(t, block.tiles, [&](int64_t tile, int64_t image, int64_t y, int64_t x) {
      const OutputTile pixels(t, image, y, x);
      for_vectors<float>(block.outputs.end - block.outputs.begin, [&](int64_t column, auto lanes) {
        float* points = column_of(to, column) + tile * kPanelColumns;
        const auto read = [&](int i, int j) {
          const bool inside = pixels.has_row(i) && pixels.has_column(j);
          return inside ? load_floats(elements + pixels.place(i, j) + column, lanes) : Floats{};
        };
        G::template apply<G::kTile, G::kSize>(read, [](const auto& line) {
          return evaluate<G::kSize>(line);
        }, [&](int i, const auto& line) { store_points(points, to.point, i, line); });
      });
    });
  });
}

/// The divisors of the points go with the filter, which is transformed least often.
template <class G>
struct Weights {
  constexpr Weights() {
    const auto divisor = [](int side, int point) { return side == 1 ? 1 : divisor_of<G::kSize>(point); };
    for (int i = 0; i < G::rows(G::kSize); ++i) {
      for (int j = 0; j < G::columns(G::kSize); ++j)
        of[i][j] = static_cast<float>(1 / (divisor(G::rows(G::kSize), i) * divisor(G::columns(G::kSize), j)));
    }
  }

  float of[G::kSize][G::kSize]{};
};

template <class G>
constexpr Weights<G> kWeights;

template <class G>
void pack_tiles(Panels to, const Filter& filter, const Tiling* phases, int64_t count, Interval outputs,
                float* scratch) {
  constexpr int kColumns = G::columns(G::kSize);
  read_filter(filter, phases->channels, outputs, scratch, [&](int64_t column, Interval channels) {
    for (int64_t phase = 0; phase < count; ++phase) {
      const Tiling t = phases[phase];
      const float* taps = scratch;
      float* points = column_of(to, column) + (t.first_row + channels.begin) * kPanelColumns;
      const auto write = [&](int i, Line<kColumns> line) {
        for (int j = 0; j < kColumns; ++j) {
          line[j] *= kWeights<G>.of[i][j];
          __builtin_prefetch(points + G::point(i, j) * to.point + kRowsAhead * kPanelColumns, 1);
        }
        store_points(points, to.point, i, line);
      };
      for (int64_t c = channels.begin; c < channels.end; ++c, taps += filter.taps * kWidth, points += kPanelColumns) {
        G::template apply<G::kKernel, G::kSize>([&](int i, int j) { return load(taps + tap_of(t, i, j) * kWidth); },
                                                [](const auto& line) { return evaluate<G::kSize>(line); }, write);
      }
    }
  });
}

/// Writes the gradients of a channel's taps by the direct method.
[[gnu::noinline]] void direct_taps(float* taps, const Factors& factors, const Tiling& t, int64_t channel,
                                   int64_t output) {
  const int64_t lanes = smaller(t.outputs - output, kWidth);
  for (int64_t tap = 0; tap < t.y.taps * t.x.taps; ++tap) {
    const int64_t i = tap / t.x.taps;
    const int64_t j = tap % t.x.taps;
    Floats total{};
    for (int64_t line = 0; line < factors.images * t.y.output_extent; ++line) {
      const int64_t image = line / t.y.output_extent;
      const int64_t y = line % t.y.output_extent;
      const int64_t row = t.y.input.first + y + i * t.y.tap_distance;
      Floats sum{};
      for (int64_t x = 0; is_input(t.y, row) && x < t.x.output_extent; ++x) {
        const int64_t column = t.x.input.first + x + j * t.x.tap_distance;
        if (!is_input(t.x, column)) continue;
        sum += load_any(factors.output, output_place(t, image, y, x) + output, lanes) *
               load_any(factors.input, input_place(t, image, row, column) + channel, 1)[0];
      }
      total += sum;
    }
    store(taps + tap_of(t, i, j) * kWidth, total);
  }
}

template <class G>
void unpack_tiles(const Factors& factors, const PackedSums& given, const Tiling& tiling, Interval channels,
                  Interval outputs, float* scratch) {
  constexpr int kColumns = G::columns(G::kKernel);
  const Tiling t = tiling;
  const PackedSums sums = given;
  write_filter(factors.filter, channels, outputs, scratch, [&](int64_t column, int64_t channel, float* taps) {
    const float* points = column_of(sums.first, column) + channel * kPanelColumns;
    Magnitude magnitude;
    const auto read = [&](int i, int j) {
      return magnitude.note(i, sum_of_copies(points + G::point(i, j) * sums.first.point, sums)) * kWeights<G>.of[i][j];
    };
    const auto write = [&](int i, const Line<kColumns>& line) {
      for (int j = 0; j < kColumns; ++j) store(taps + tap_of(t, i, j) * kWidth, line[j]);
    };
    G::template apply<G::kSize, G::kKernel>(read, [](const auto& line) { return collect<G::kKernel>(line); }, write);
    const int64_t output = outputs.begin + column;
    if (magnitude.is_wild(FirstLanes{smaller(outputs.end - output, kWidth)})) [[unlikely]]
      direct_taps(taps, factors, tiling, channel, output);
  });
}

template <class G>
constexpr ConvolutionMethod kMethod{gather_tiles<G>, scatter_tiles<G>,   pack_tiles<G>,
                                    gather_tiles<G>, gather_gradient<G>, unpack_tiles<G>};

template <class G, class... Others>
const ConvolutionMethod* find(int64_t tile, int64_t rows, int64_t columns) {
  if (tile == G::kTile && rows == G::rows(G::kKernel) && columns == G::columns(G::kKernel)) return &kMethod<G>;
  if constexpr (sizeof...(Others) > 0) return find<Others...>(tile, rows, columns);
  return nullptr;
}

}  // namespace

const WinogradRoutines& winograd_routines() {
  // With more than 6 points a side, the error would pass 5e-6 of the largest output.
  static constexpr WinogradRoutines kRoutines{
      find<Grid<4, 3>, Grid<2, 3>, Grid<2, 5>, Grid<3, 2>, Grid<4, 3, false, true>, Grid<2, 5, false, true>,
           Grid<4, 3, true, false>, Grid<2, 5, true, false>>};
  return kRoutines;
}

}  // namespace hetu::simd::HETU_SIMD_LEVEL
