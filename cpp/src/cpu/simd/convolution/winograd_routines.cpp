// The steps of Winograd's method, for each `Grid`.
#include "cpu/simd/convolution/filter_lanes.h"
#include "cpu/simd/convolution/winograd_rules.h"

namespace hetu::simd::HETU_SIMD_LEVEL {
namespace {

constexpr int kMostTaps = 25;

/// Stores a row of the grid of points.
template <int Count>
[[gnu::always_inline]] inline void store_points(float* to, int64_t point, int row, const Line<Count>& line) {
  to += point * Count * row;
#pragma GCC unroll 16
  for (int column = 0; column < Count; ++column) store(to + column * point, line[column]);
}

template <class G, class Element>
void gather_elements(Matrices to, const Element* input, const Element* zeros, const Tiling& tiling, Span tiles) {
  constexpr int kRows = G::rows(G::kInputs);
  constexpr int kColumns = G::columns(G::kInputs);
  const Tiling t = tiling;
  const int64_t down = input_place(t, 0, t.y.tap_distance, 0);
  const int64_t across = input_place(t, 0, 0, t.x.tap_distance);
  for_tiles(t, tiles, [&](int64_t tile, int64_t image, int64_t y, int64_t x) {
    const int64_t top = origin(t.y, t.y.input, y);
    const int64_t left = origin(t.x, t.x.input, x);
    const int64_t first = input_place(t, image, top, left);
    const bool inner = top >= 0 && top + (kRows - 1) * t.y.tap_distance < t.y.input_extent && left >= 0 &&
                       left + (kColumns - 1) * t.x.tap_distance < t.x.input_extent;
    const Element* pixels[kRows][kColumns];
    for (int i = 0; i < kRows; ++i) {
#pragma GCC unroll 16
      for (int j = 0; j < kColumns; ++j) {
        const bool inside =
            inner || (is_input(t.y, top + i * t.y.tap_distance) && is_input(t.x, left + j * t.x.tap_distance));
        pixels[i][j] = inside ? input + (first + i * down + j * across) : zeros;
      }
    }
    for_vectors<float>(t.channels, [&](int64_t c, auto lanes) __attribute__((always_inline)) {
      G::template apply<G::kInputs, G::from_inputs>([&](int i, int j) {
        return load_floats(pixels[i][j] + c, lanes);
      }, [&](int i, const auto& line) { store_points(to.data + tile * to.row + c, to.point, i, line); });
    });
  });
}

template <class G>
void gather_tiles(Matrices to, StoredFloats input, const float* zeros, const Tiling& tiling, Span tiles) {
  with_elements(input, [&]<class Element>(const Element* elements) {
    gather_elements<G>(to, elements, reinterpret_cast<const Element*>(zeros), tiling, tiles);
  });
}

/// The pixels that a tile writes. The last tiles may reach past the image.
struct OutputTile {
  [[gnu::always_inline]] OutputTile(const Tiling& t, int64_t image, int64_t y, int64_t x)
      : rows(pixels_from(t.y, y)),
        columns(pixels_from(t.x, x)),
        first(output_place(t, image, origin(t.y, t.y.output, y), origin(t.x, t.x.output, x))),
        down(output_place(t, 0, t.y.output_distance, 0)),
        across(output_place(t, 0, 0, t.x.output_distance)) {}

  [[gnu::always_inline]] int64_t place(int i, int j) const { return first + i * down + j * across; }

  [[gnu::always_inline]] static int64_t pixels_from(const Sweep& sweep, int64_t tile) {
    const int64_t left = sweep.output_extent - origin(sweep, sweep.output, tile);
    return sweep.output_distance == 1 ? left : (left + sweep.output_distance - 1) / sweep.output_distance;
  }

  int64_t rows;
  int64_t columns;
  int64_t first;
  int64_t down;
  int64_t across;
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

/// A row of a tile, and the input pixel at which that tile starts.
struct TileRow {
  int64_t image;
  int64_t top;
  int64_t left;
  int row;
  int columns;
  int (*source)(int output, int tap);
};

/// By the direct method, for a vector of outputs.
[[gnu::noinline]] void direct_row(Floats* sums, const TileRow& tile, const Factors& factors, const Tiling& t,
                                  int64_t output) {
  const auto pixel = [&](const Sweep& sweep, int64_t first, int place, int tap) -> int64_t {
    const int source = tile.source(place, tap);
    return source < 0 ? -1 : first + source * sweep.tap_distance;
  };
  for (int k = 0; k < tile.columns; ++k) sums[k] = Floats{};
  for (int64_t channel = 0; channel < t.channels; ++channel) {
    float taps[kMostTaps * kWidth];
    read_taps(taps, factors.filter, {channel, channel + 1}, {output, t.outputs});
    for (int i = 0; i < t.y.taps; ++i) {
      const int64_t row = pixel(t.y, tile.top, tile.row, i);
      for (int j = 0; is_input(t.y, row) && j < t.x.taps; ++j) {
        for (int k = 0; k < tile.columns; ++k) {
          const int64_t column = pixel(t.x, tile.left, k, j);
          if (!is_input(t.x, column)) continue;
          sums[k] += load(taps + tap_of(t, i, j) * kWidth) *
                     load_any(factors.input, input_place(t, tile.image, row, column) + channel, 1)[0];
        }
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
  const bool plain = output.format == FloatFormat::Float32 && e.bias.data == nullptr && e.addend.data == nullptr &&
                     !e.relu && e.gate.data == nullptr;
  for_tiles(t, block.tiles, [&](int64_t tile, int64_t image, int64_t y, int64_t x) {
    const OutputTile pixels(t, image, y, x);
    for_vectors<float>(block.outputs.end - block.outputs.begin,
                       [&](int64_t column, auto lanes) __attribute__((always_inline)) {
      const float* points = column_of(from, column) + tile * kPanelColumns;
      const int64_t channel = block.outputs.begin + column;
      Magnitude magnitude;
      bool wild = false;
      const auto write = [&](int i, Line<kColumns> line) __attribute__((always_inline)) {
        if (i >= pixels.rows) return;
        if (i == 0) wild = magnitude.is_wild(lanes);
        if (wild) [[unlikely]] {
          Line<kColumns> direct;
          direct_row(direct.values,
                     {image, origin(t.y, t.y.input, y), origin(t.x, t.x.input, x), i, kColumns, G::source}, factors,
                     tiling, channel);
          line = direct;
        }
        if (plain && pixels.columns >= kColumns) {
          float* first = static_cast<float*>(output.data) + pixels.place(i, 0) + channel;
#pragma GCC unroll 16
          for (int j = 0; j < kColumns; ++j) store(first + j * pixels.across, line[j], lanes);
          return;
        }
        finish_outputs(output, e, channel, lanes, [&](const auto& visit) __attribute__((always_inline)) {
#pragma GCC unroll 16
          for (int j = 0; j < kColumns; ++j) {
            if (j == 0 || j < pixels.columns) visit(line[j], pixels.place(i, j) + channel);
          }
        });
      };
      const auto read = [&](int i, int j) {
        return magnitude.note(i, load(points + (i * G::columns(G::kPoints) + j) * from.point));
      };
      G::template apply<G::kPoints, G::to_outputs>(read, write);
    });
  });
}

template <class G>
void gather_gradient(Panels to, StoredFloats gradient, const Tiling& tiling, TileBlock block) {
  with_elements(advanced(gradient, block.outputs.begin), [&](const auto* elements) {
    const Tiling t = tiling;
    for_tiles(t, block.tiles, [&](int64_t tile, int64_t image, int64_t y, int64_t x) {
      const OutputTile pixels(t, image, y, x);
      for_vectors<float>(block.outputs.end - block.outputs.begin,
                         [&](int64_t column, auto lanes) __attribute__((always_inline)) {
        float* points = column_of(to, column) + tile * kPanelColumns;
        const auto read = [&](int i, int j) {
          const bool inside = i < pixels.rows && j < pixels.columns;
          return inside ? load_floats(elements + pixels.place(i, j) + column, lanes) : Floats{};
        };
        G::template apply<G::kTile, G::from_outputs>(
            read, [&](int i, const auto& line) { store_points(points, to.point, i, line); });
      });
    });
  });
}

template <class G>
struct Tables {
  constexpr Tables() {
    constexpr int kRows = G::rows(G::kWeights);
    constexpr int kColumns = G::columns(G::kWeights);
    for (int i = 0; i < kRows; ++i) {
      for (int j = 0; j < kColumns; ++j)
        scales[i][j] = static_cast<float>(1 / ((kRows > 1 ? G::divisor(i) : 1) * (kColumns > 1 ? G::divisor(j) : 1)));
    }
    for (int i = 0, point = 0; i < G::rows(G::kPoints); ++i) {
      for (int j = 0; j < G::columns(G::kPoints); ++j)
        matrices[point++] = static_cast<uint8_t>(G::weight_of(i) * kColumns + G::weight_of(j));
    }
  }

  /// The divisors of the points go with the filter, which is transformed least often.
  float scales[G::kWeights][G::kWeights]{};
  uint8_t matrices[G::kPoints * G::kPoints]{};
};

template <class G>
constexpr Tables<G> kTables;

template <class G>
void pack_tiles(Panels to, const Filter& filter, const Tiling* phases, int64_t count, Span outputs, float* scratch) {
  constexpr int kColumns = G::columns(G::kWeights);
  read_filter(filter, phases->channels, outputs, scratch, [&](int64_t column, Span channels) {
    for (int64_t phase = 0; phase < count; ++phase) {
      const Tiling t = phases[phase];
      const float* taps = scratch;
      float* points = column_of(to, column) + (t.first_row + channels.begin) * kPanelColumns;
      const auto write = [&](int i, Line<kColumns> line) {
        for (int j = 0; j < kColumns; ++j) {
          line[j] *= kTables<G>.scales[i][j];
          __builtin_prefetch(points + (i * G::columns(G::kWeights) + j) * to.point + kRowsAhead * kPanelColumns, 1);
        }
        store_points(points, to.point, i, line);
      };
      for (int64_t c = channels.begin; c < channels.end; ++c, taps += filter.taps * kWidth, points += kPanelColumns) {
        G::template apply<G::kKernel, G::from_taps>([&](int i, int j) { return load(taps + tap_of(t, i, j) * kWidth); },
                                                    write);
      }
    }
  });
}

/// Writes the gradients of a channel's taps by the direct method.
[[gnu::noinline]] void direct_taps(float* taps, const Factors& factors, const Tiling& t, int64_t stride,
                                   int64_t channel, int64_t output) {
  const int64_t lanes = smaller(t.outputs - output, kWidth);
  for (int64_t tap = 0; tap < t.y.taps * t.x.taps; ++tap) {
    const int64_t i = tap / t.x.taps;
    const int64_t j = tap % t.x.taps;
    Floats total{};
    for (int64_t line = 0; line < factors.images * t.y.output_extent; ++line) {
      const int64_t image = line / t.y.output_extent;
      const int64_t y = line % t.y.output_extent;
      const int64_t row = t.y.input.first + y * stride + i * t.y.tap_distance;
      Floats sum{};
      for (int64_t x = 0; is_input(t.y, row) && x < t.x.output_extent; ++x) {
        const int64_t column = t.x.input.first + x * stride + j * t.x.tap_distance;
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
void unpack_tiles(const Factors& factors, const PackedSums& given, const Tiling& tiling, Span channels, Span outputs,
                  float* scratch) {
  constexpr int kColumns = G::columns(G::kKernel);
  const Tiling t = tiling;
  const PackedSums sums = given;
  write_filter(factors.filter, channels, outputs, scratch, [&](int64_t column, int64_t channel, float* taps) {
    const float* points = column_of(sums.first, column) + channel * kPanelColumns;
    Magnitude magnitude;
    const auto read = [&](int i, int j) {
      return magnitude.note(i, sum_of_copies(points + (i * G::columns(G::kWeights) + j) * sums.first.point, sums)) *
             kTables<G>.scales[i][j];
    };
    const auto write = [&](int i, const Line<kColumns>& line) {
      for (int j = 0; j < kColumns; ++j) store(taps + tap_of(t, i, j) * kWidth, line[j]);
    };
    G::template apply<G::kWeights, G::to_taps>(read, write);
    const int64_t output = outputs.begin + column;
    if (magnitude.is_wild(FirstLanes{smaller(outputs.end - output, kWidth)})) [[unlikely]]
      direct_taps(taps, factors, tiling, G::kStride, channel, output);
  });
}

/// `Sums` says whether a filter's gradient can have this window.
template <class G, bool Sums = true>
constexpr WinogradMethod method() {
  ConvolutionMethod steps{kTables<G>.matrices, gather_tiles<G>, scatter_tiles<G>, pack_tiles<G>};
  if constexpr (Sums) {
    steps.gather_transposed = gather_tiles<G>;
    steps.gather_gradient = gather_gradient<G>;
    steps.unpack = unpack_tiles<G>;
  }
  return {G::kTile, G::rows(G::kKernel), G::columns(G::kKernel), G::kStride, steps};
}

// With more than 6 points for one polynomial, the error would pass 5e-6 of the largest output.
constexpr WinogradMethod kMethods[] = {
    method<Grid<PlainRule<4, 3>>>(),
    method<Grid<PlainRule<2, 3>>>(),
    method<Grid<PlainRule<2, 5>>>(),
    method<Grid<PlainRule<4, 3>, false, true>>(),
    method<Grid<PlainRule<2, 5>, false, true>>(),
    method<Grid<PlainRule<4, 3>, true, false>>(),
    method<Grid<PlainRule<2, 5>, true, false>>(),
    method<Grid<HalvingRule<4, 3>>>(),
    method<Grid<HalvingRule<3, 4>>>(),
    method<Grid<DoublingRule>, false>(),
    method<Grid<PlainRule<3, 2>>, false>(),
};

}  // namespace

const WinogradRoutines& winograd_routines() {
  static constexpr WinogradRoutines kRoutines{kMethods, sizeof kMethods / sizeof kMethods[0]};
  return kRoutines;
}

}  // namespace hetu::simd::HETU_SIMD_LEVEL
