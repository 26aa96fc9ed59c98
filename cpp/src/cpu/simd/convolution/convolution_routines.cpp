#include "cpu/simd/convolution/convolution_routines.h"

#include "cpu/simd/convolution/point_products.h"
#include "cpu/simd/convolution/winograd.h"

namespace hetu::simd::HETU_SIMD_LEVEL {
namespace {

[[gnu::always_inline]] inline int64_t at(Progression places, int64_t i) { return places.first + i * places.step; }

/// Calls `visit(number among tiles, image, row, columns)` for each run of tiles within one row.
template <class Visit>
[[gnu::always_inline]] inline void for_rows_of_tiles(const Tiling& t, Interval tiles, const Visit& visit) {
  int64_t x = tiles.begin % t.x.tiles;
  int64_t y = tiles.begin / t.x.tiles % t.y.tiles;
  int64_t image = tiles.begin / t.x.tiles / t.y.tiles;
  for (int64_t tile = tiles.begin; tile < tiles.end; tile += t.x.tiles - x, x = 0) {
    visit(tile - tiles.begin, image, y, Interval{x, smaller(t.x.tiles, x + tiles.end - tile)});
    if (++y < t.y.tiles) continue;
    y = 0;
    ++image;
  }
}

/// Calls `visit(number among tiles, image, row, column)`.
template <class Visit>
[[gnu::always_inline]] inline void for_tiles(const Tiling& t, Interval tiles, const Visit& visit) {
  for_rows_of_tiles(t, tiles, [&](int64_t tile, int64_t image, int64_t y, Interval xs) {
    for (int64_t x = xs.begin; x < xs.end; ++x, ++tile) visit(tile, image, y, x);
  });
}

[[gnu::always_inline]] inline bool is_input(const Sweep& sweep, int64_t pixel) {
  return static_cast<uint64_t>(pixel) < static_cast<uint64_t>(sweep.input_extent);
}

// Both of these write whole vectors, so a row is filled from left to right.
[[gnu::always_inline]] inline void copy_run(float* to, const float* from, int64_t count) {
  for_vectors<float>(count, [&](int64_t i, auto lanes) { store(to + i, load(from + i, lanes)); });
}

[[gnu::always_inline]] inline void clear_run(float* to, int64_t count) {
  for (int64_t i = 0; i < count; i += kWidth) store(to + i, Floats{});
}

/// The taps of one window that lie on a line of the image, of which some may be in the padding.
[[gnu::always_inline]] inline void gather_run(float* to, const float* line, int64_t left, const Tiling& t) {
  if (t.x.tap_distance == 1) {
    const int64_t begin = smaller(larger(-left, 0), t.x.taps);
    const int64_t end = larger(smaller(t.x.input_extent - left, t.x.taps), begin);
    clear_run(to, begin * t.channels);
    copy_run(to + begin * t.channels, line + larger(left, 0) * t.channels, (end - begin) * t.channels);
    clear_run(to + end * t.channels, (t.x.taps - end) * t.channels);
    return;
  }
  for (int64_t j = 0; j < t.x.taps; ++j, to += t.channels, left += t.x.tap_distance) {
    if (is_input(t.x, left)) copy_run(to, line + left * t.channels, t.channels);
    else clear_run(to, t.channels);
  }
}

void gather_windows(Matrices to, const float* input, const float* /*zeros*/, const Tiling& tiling, Interval tiles) {
  const Tiling t = tiling;
  const int64_t run = t.x.taps * t.channels;
  // The windows that are one run of a line. A first layer's runs are so short that their loop must check nothing.
  const int64_t last_left = t.x.input_extent - t.x.taps - t.x.input.first;
  const Interval inner{(larger(-t.x.input.first, 0) + t.x.input.step - 1) / t.x.input.step,
                       t.x.tap_distance == 1 && last_left >= 0 ? last_left / t.x.input.step + 1 : 0};
  for_rows_of_tiles(t, tiles, [&](int64_t tile, int64_t image, int64_t y, Interval xs) {
    for (int64_t i = 0; i < t.y.taps; ++i) {
      const int64_t row = at(t.y.input, y) + i * t.y.tap_distance;
      float* out = to.data + tile * to.row + i * run;
      int64_t x = xs.begin;
      const auto until = [&](int64_t end, const auto& gather) {
        for (end = smaller(end, xs.end); x < end; ++x, out += to.row) gather(at(t.x.input, x));
      };
      if (!is_input(t.y, row)) {
        until(xs.end, [&](int64_t) { clear_run(out, run); });
        continue;
      }
      const float* line = input + (image * t.y.input_extent + row) * t.x.input_extent * t.channels;
      const auto at_edge = [&](int64_t left) { gather_run(out, line, left, t); };
      until(inner.begin, at_edge);
      if (run < kWidth)
        until(inner.end, [&](int64_t left) { store(out, load(line + left * t.channels, FirstLanes{run})); });
      else until(inner.end, [&](int64_t left) { copy_run(out, line + left * t.channels, run); });
      until(xs.end, at_edge);
    }
  });
}

/// Stores a row of the grid of points.
template <int Size>
[[gnu::always_inline]] inline void store_points(float* to, int64_t point, int row, const Line<Size>& line) {
  to += point * Size * row;
#pragma GCC unroll 8
  for (int column = 0; column < Size; ++column) store(to + column * point, line[column]);
}

template <int Size>
void gather_tiles(Matrices to, const float* input, const float* zeros, const Tiling& tiling, Interval tiles) {
  const Tiling t = tiling;
  for_tiles(t, tiles, [&](int64_t tile, int64_t image, int64_t y, int64_t x) {
    const int64_t top = at(t.y.input, y);
    const int64_t left = at(t.x.input, x);
    const float* pixels[Size][Size];
    for (int i = 0; i < Size; ++i) {
      const int64_t first = (image * t.y.input_extent + top + i) * t.x.input_extent + left;
      for (int j = 0; j < Size; ++j) {
        pixels[i][j] = is_input(t.y, top + i) && is_input(t.x, left + j) ? input + (first + j) * t.channels : zeros;
      }
    }
    for_vectors<float>(t.channels, [&](int64_t c, auto lanes) {
      transform_square<Size, Size>([&](int i, int j) { return load(pixels[i][j] + c, lanes); }, [](const auto& line) {
        return spread(line);
      }, [&](int i, const auto& line) { store_points(to.data + tile * to.row + c, to.point, i, line); });
    });
  });
}

/// The pixels that a tile writes. The last tiles may reach past the image.
struct OutputTile {
  [[gnu::always_inline]] OutputTile(const Tiling& t, int64_t image, int64_t y, int64_t x)
      : rows(t.y.output_extent - at(t.y.output, y)),
        columns(t.x.output_extent - at(t.x.output, x)),
        line(t.x.output_extent * t.outputs),
        first((image * t.y.output_extent + at(t.y.output, y)) * line + at(t.x.output, x) * t.outputs) {}

  int64_t rows;
  int64_t columns;
  int64_t line;
  int64_t first;
};

/// The weights from one channel to a vector of outputs, in a row-major filter. Lanes past the last output repeat it.
class Taps {
 public:
  Taps(const Tiling& t, int64_t channel, int64_t output)
      : y_(t.y.filter),
        x_(t.x.filter),
        first_(channel * t.channel_stride + output * t.output_stride),
        stride_(t.output_stride),
        last_(t.outputs - output - 1),
        channel_(channel),
        output_(output) {}

  int64_t channel() const { return channel_; }
  int64_t output() const { return output_; }
  FirstLanes lanes() const { return {smaller(last_ + 1, kWidth)}; }

  [[gnu::always_inline]] Floats read(const float* filter, int64_t i, int64_t j) const {
    const float* first = filter + first_ + at(y_, i) + at(x_, j);
    Floats taps{};
#pragma GCC unroll 16
    for (int lane = 0; lane < kWidth; ++lane) taps[lane] = first[(lane < last_ ? lane : last_) * stride_];
    return taps;
  }

  /// Backwards, so that the last output's own lane is written last.
  [[gnu::always_inline]] void write(float* filter, int64_t i, int64_t j, Floats taps) const {
    float* first = filter + first_ + at(y_, i) + at(x_, j);
#pragma GCC unroll 16
    for (int lane = kWidth - 1; lane >= 0; --lane) first[(lane < last_ ? lane : last_) * stride_] = taps[lane];
  }

 private:
  Progression y_;
  Progression x_;
  int64_t first_;
  int64_t stride_;
  int64_t last_;
  int64_t channel_;
  int64_t output_;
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

/// A row of a tile by the direct method, for a vector of outputs. Its first window starts at `top` and `left`.
template <int Tile>
[[gnu::noinline]] Line<Tile> direct_row(const Factors& factors, const Tiling& t, int64_t image, int64_t top,
                                        int64_t left, int64_t output) {
  Line<Tile> sums{};
  for (int64_t i = 0; i < t.y.taps; ++i) {
    if (!is_input(t.y, top + i)) continue;
    const float* line = factors.input + (image * t.y.input_extent + top + i) * t.x.input_extent * t.channels;
    for (int64_t j = 0; j < t.x.taps; ++j) {
      for (int64_t channel = 0; channel < t.channels; ++channel) {
        const Floats weights = Taps(t, channel, output).read(factors.other, i, j);
        for (int k = 0; k < Tile; ++k) {
          if (is_input(t.x, left + j + k)) sums[k] += weights * line[(left + j + k) * t.channels + channel];
        }
      }
    }
  }
  return sums;
}

template <int Size, int Tile>
void scatter(float* output, Panels from, const Factors& factors, const TileEpilogue& epilogue, const Tiling& tiling,
             TileBlock block) {
  const Tiling t = tiling;
  const TileEpilogue e = epilogue;
  const bool plain = e.bias == nullptr && e.addend == nullptr && !e.relu && e.gate == nullptr;
  for_tiles(t, block.tiles, [&](int64_t tile, int64_t image, int64_t y, int64_t x) {
    const OutputTile pixels(t, image, y, x);
    for_vectors<float>(block.outputs.end - block.outputs.begin, [&](int64_t column, auto lanes) {
      const float* points = column_of(from, column) + tile * kPanelColumns;
      const int64_t channel = block.outputs.begin + column;
      Magnitude magnitude;
      bool wild = false;
      const auto write = [&](int i, Line<Tile> line) {
        if constexpr (Tile > 1) {
          if (i >= pixels.rows) return;
          if (i == 0) wild = magnitude.is_wild(lanes);
          if (wild) [[unlikely]]
            line = direct_row<Tile>(factors, tiling, image, at(t.y.input, y) + i, at(t.x.input, x), channel);
        }
        const int64_t first = pixels.first + i * pixels.line + channel;
        const auto for_pixels = [&](const auto& visit) {
#pragma GCC unroll 8
          for (int j = 0; j < Tile; ++j) {
            if (j == 0 || j < pixels.columns) visit(line[j], first + j * t.outputs);
          }
        };
        if (!plain) {
          if (e.bias != nullptr) for_pixels([&](Floats& v, int64_t) { v += load(e.bias + channel, lanes); });
          if (e.addend != nullptr) for_pixels([&](Floats& v, int64_t place) { v += load(e.addend + place, lanes); });
          if (e.relu) for_pixels([&](Floats& v, int64_t) { v = v < 0 ? Floats{} : v; });
          if (e.gate != nullptr) {
            for_pixels([&](Floats& v, int64_t place) { v = load(e.gate + place, lanes) > 0 ? v : Floats{}; });
          }
        }
        for_pixels([&](Floats& v, int64_t place) { store(output + place, v, lanes); });
      };
      const auto read = [&](int i, int j) { return magnitude.note(i, load(points + (i * Size + j) * from.point)); };
      transform_square<Size, Tile>(read, [](const auto& line) { return collect<Tile>(line); }, write);
    });
  });
}

template <int Size, int Tile>
void gather_gradient(Panels to, const float* gradient, const Tiling& tiling, TileBlock block) {
  const Tiling t = tiling;
  for_tiles(t, block.tiles, [&](int64_t tile, int64_t image, int64_t y, int64_t x) {
    const OutputTile pixels(t, image, y, x);
    for_vectors<float>(block.outputs.end - block.outputs.begin, [&](int64_t column, auto lanes) {
      const float* first = gradient + pixels.first + block.outputs.begin + column;
      float* points = column_of(to, column) + tile * kPanelColumns;
      const auto read = [&](int i, int j) {
        const bool inside = Tile == 1 || (i < pixels.rows && j < pixels.columns);
        return inside ? load(first + i * pixels.line + j * t.outputs, lanes) : Floats{};
      };
      transform_square<Tile, Size>(read, [](const auto& line) { return evaluate<Size>(line); },
                                   [&](int i, const auto& line) { store_points(points, to.point, i, line); });
    });
  });
}

// Outputs and points are too many streams for the processor to foresee.
constexpr int64_t kChannelsAhead = 4;

/// Calls `visit(taps, their place in the panels)`, in the order of the panels. With `Fill` the last panel is whole.
template <bool Fill, class Visit>
[[gnu::always_inline]] inline void for_taps(const float* filter, Panels panels, const Tiling& t, Interval channels,
                                            const Visit& visit) {
  for (int64_t left = 0; left < t.outputs; left += kPanelColumns) {
    for (int64_t channel = channels.begin; channel < channels.end; ++channel) {
      for (int64_t output = left; output < left + kPanelColumns && (Fill || output < t.outputs); output += kWidth) {
        const float* ahead = filter + (channel + kChannelsAhead) * t.channel_stride + output * t.output_stride;
#pragma GCC unroll 16
        for (int lane = 0; lane < kWidth; ++lane) __builtin_prefetch(ahead + lane * t.output_stride);
        visit(Taps(t, channel, output), column_of(panels, output) + channel * kPanelColumns);
      }
    }
  }
}

[[gnu::always_inline]] inline Floats sum_of_copies(const float* first, int copies, int64_t distance) {
  Floats sum{};
  for (int copy = 0; copy < copies; ++copy, first += distance) {
    sum += load(first);
    __builtin_prefetch(first + kChannelsAhead * kPanelColumns);
  }
  return sum;
}

void pack_windows(Panels to, const float* filter, const Tiling& tiling, Interval channels) {
  const Tiling t = tiling;
  for_taps<true>(filter, to, t, channels, [&](const Taps& taps, float* row) {
    for (int64_t i = 0; i < t.y.taps; ++i) {
      for (int64_t j = 0; j < t.x.taps; ++j, row += t.channels * kPanelColumns) store(row, taps.read(filter, i, j));
    }
  });
}

void unpack_windows(float* filter, Panels from, int copies, int64_t distance, const Factors& /*factors*/,
                    const Tiling& tiling, Interval channels) {
  const Tiling t = tiling;
  for_taps<false>(filter, from, t, channels, [&](const Taps& taps, const float* row) {
    for (int64_t i = 0; i < t.y.taps; ++i) {
      for (int64_t j = 0; j < t.x.taps; ++j, row += t.channels * kPanelColumns) {
        taps.write(filter, i, j, sum_of_copies(row, copies, distance));
      }
    }
  });
}

/// The divisors of the points go with the filter, which is transformed least often.
template <int Size>
struct Weights {
  constexpr Weights() {
    for (int i = 0; i < Size; ++i) {
      for (int j = 0; j < Size; ++j) of[i][j] = static_cast<float>(1 / (divisor_of<Size>(i) * divisor_of<Size>(j)));
    }
  }

  float of[Size][Size]{};
};

template <int Size>
constexpr Weights<Size> kWeights;

template <int Size, int Kernel>
void pack_tiles(Panels to, const float* filter, const Tiling& tiling, Interval channels) {
  const Tiling t = tiling;
  for_taps<true>(filter, to, t, channels, [&](const Taps& taps, float* points) {
    const auto write = [&](int i, Line<Size> line) {
      for (int j = 0; j < Size; ++j) {
        line[j] *= kWeights<Size>.of[i][j];
        __builtin_prefetch(points + (i * Size + j) * to.point + kChannelsAhead * kPanelColumns, 1);
      }
      store_points(points, to.point, i, line);
    };
    transform_square<Kernel, Size>([&](int i, int j) { return taps.read(filter, i, j); },
                                   [](const auto& line) { return evaluate<Size>(line); }, write);
  });
}

/// Writes the gradients of `taps` by the direct method.
template <int Kernel>
[[gnu::noinline]] void direct_taps(float* filter, const Taps taps, const Factors& factors, const Tiling& t) {
  for (int i = 0; i < Kernel; ++i) {
    Line<Kernel> totals{};
    for (int64_t row = 0; row < factors.images * t.y.output_extent; ++row) {
      const int64_t y = t.y.input.first + row % t.y.output_extent + i;
      if (!is_input(t.y, y)) continue;
      const int64_t first = (row / t.y.output_extent * t.y.input_extent + y) * t.x.input_extent;
      Line<Kernel> sums{};
      for (int64_t x = 0; x < t.x.output_extent; ++x) {
        const Floats g = load(factors.other + (row * t.x.output_extent + x) * t.outputs + taps.output(), taps.lanes());
        for (int j = 0; j < Kernel; ++j) {
          const int64_t column = t.x.input.first + x + j;
          if (is_input(t.x, column)) sums[j] += g * factors.input[(first + column) * t.channels + taps.channel()];
        }
      }
      for (int j = 0; j < Kernel; ++j) totals[j] += sums[j];
    }
    for (int j = 0; j < Kernel; ++j) taps.write(filter, i, j, totals[j]);
  }
}

template <int Size, int Kernel>
void unpack_tiles(float* filter, Panels from, int copies, int64_t distance, const Factors& factors,
                  const Tiling& tiling, Interval channels) {
  const Tiling t = tiling;
  for_taps<false>(filter, from, t, channels, [&](const Taps& taps, const float* points) {
    Magnitude magnitude;
    const auto read = [&](int i, int j) {
      const Floats sum = sum_of_copies(points + (i * Size + j) * from.point, copies, distance);
      return magnitude.note(i, sum) * kWeights<Size>.of[i][j];
    };
    const auto write = [&](int i, const Line<Kernel>& line) {
      for (int j = 0; j < Kernel; ++j) taps.write(filter, i, j, line[j]);
    };
    transform_square<Size, Kernel>(read, [](const auto& line) { return collect<Kernel>(line); }, write);
    if (magnitude.is_wild(taps.lanes())) [[unlikely]]
      direct_taps<Kernel>(filter, taps, factors, tiling);
  });
}

template <int Tile, int Kernel, int Size = Tile + Kernel - 1>
constexpr ConvolutionMethod kWinograd{gather_tiles<Size>, scatter<Size, Tile>, pack_tiles<Size, Kernel>,
                                      gather_gradient<Size, Tile>, unpack_tiles<Size, Kernel>};

constexpr ConvolutionRoutines kRoutines{
    .multiply = multiply,
    .direct = {gather_windows, scatter<1, 1>, pack_windows, gather_gradient<1, 1>, unpack_windows},
    .tile2_kernel3 = kWinograd<2, 3>,
    .tile4_kernel3 = kWinograd<4, 3>,
    .tile2_kernel5 = kWinograd<2, 5>,
};

}  // namespace

const ConvolutionRoutines& convolution_routines() { return kRoutines; }

}  // namespace hetu::simd::HETU_SIMD_LEVEL
