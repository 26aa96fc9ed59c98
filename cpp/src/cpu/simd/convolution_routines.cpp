#include "cpu/simd/convolution_routines.h"

#include "cpu/simd/register_tile.h"
#include "cpu/simd/winograd.h"

namespace hetu::simd::HETU_SIMD_LEVEL {
namespace {

constexpr int64_t kWidth = kLanes<float>;

[[gnu::always_inline]] inline int64_t at(Progression places, int64_t i) { return places.first + i * places.step; }

/// Where a column starts in the first row of the first point.
[[gnu::always_inline]] inline float* column_of(Panels panels, int64_t column) {
  const auto number = static_cast<uint64_t>(column);
  return panels.data + static_cast<int64_t>(number / kPanelColumns) * panels.panel + number % kPanelColumns;
}

/// A strip of a product: some columns of all rows, over a part of the depth.
struct Strip {
  Panels product;
  const float* left;
  int64_t left_row;
  int64_t left_step;
  Panels right;
  int64_t depth;
  bool accumulate;
};

template <int Rows, int Vectors>
[[gnu::always_inline]] inline void multiply_tile(const Strip& s, int64_t top) {
  RegisterTile<Rows, Vectors> tile;
  const float* left = s.left + top * s.left_row;
  if constexpr (Vectors * kWidth <= kPanelColumns) {
    tile.accumulate(left, s.left_row, s.left_step, s.right.data, kPanelColumns, s.depth);
  } else {
    for (int64_t k = 0; k < s.depth; ++k, left += s.left_step) {
      tile.for_each([&](int64_t row, int64_t column, Floats& sum) {
        sum += splat(left[row * s.left_row]) * load(column_of(s.right, column) + k * kPanelColumns);
      });
    }
  }
  const Panels product{s.product.data + top * kPanelColumns, 0, s.product.panel};
  const auto place = [&](int64_t row, int64_t column) { return column_of(product, column) + row * kPanelColumns; };
  if (s.accumulate) tile.for_each([&](int64_t row, int64_t column, Floats& sum) { sum += load(place(row, column)); });
  tile.for_each([&](int64_t row, int64_t column, Floats& sum) { store(place(row, column), sum); });
}

template <int Vectors, int Rows = kTileRows - 1>
[[gnu::noinline]] void multiply_last_rows(const Strip& strip, int64_t top, int64_t rows) {
  if (rows == Rows) multiply_tile<Rows, Vectors>(strip, top);
  else if constexpr (Rows > 1) multiply_last_rows<Vectors, Rows - 1>(strip, top, rows);
}

template <int Vectors = kTileVectors>
[[gnu::noinline]] void multiply_strip(const Strip& strip, int64_t rows, int64_t columns) {
  if constexpr (Vectors > 1) {
    if (columns <= (Vectors - 1) * kWidth) return multiply_strip<Vectors - 1>(strip, rows, columns);
  }
  // A tile of one or two rows would wait for its own sums, so the last two tiles share their rows.
  const bool shares = rows > kTileRows && (rows % kTileRows == 1 || rows % kTileRows == 2);
  const Strip s = strip;
  int64_t top = 0;
  for (; top + kTileRows * (shares ? 2 : 1) <= rows; top += kTileRows) multiply_tile<kTileRows, Vectors>(s, top);
  if (shares) {
    multiply_last_rows<Vectors>(strip, top, 4);
    top += 4;
  }
  if (top < rows) multiply_last_rows<Vectors>(strip, top, rows - top);
}

void multiply(Panels products, Matrices left, Panels right, const PointProducts& size) {
  // So much of a strip's right operand stays in the first cache. Short sums also round less.
  constexpr int64_t kMaxDepth = 128;
  const int64_t pieces = larger((size.depth + kMaxDepth - 1) / kMaxDepth, 1);
  const int64_t depth = (size.depth + pieces - 1) / pieces;
  const int64_t left_row = size.transposed ? 1 : left.row;
  const int64_t left_step = size.transposed ? left.row : 1;
  for (int64_t point = 0; point < size.points; ++point) {
    for (int64_t piece = 0; piece < pieces; ++piece) {
      const int64_t first = piece * depth;
      for (int64_t column = 0; column < size.columns; column += kTileColumns) {
        multiply_strip({{column_of(products, column) + point * products.point, 0, products.panel},
                        left.data + point * left.point + first * left_step,
                        left_row,
                        left_step,
                        {column_of(right, column) + point * right.point + first * kPanelColumns, 0, right.panel},
                        smaller(depth, size.depth - first),
                        size.accumulate || piece > 0},
                       size.rows, size.columns - column);
      }
    }
  }
}

/// Calls `visit(number among tiles, image, row, column)`.
template <class Visit>
[[gnu::always_inline]] inline void for_tiles(const Tiling& t, Interval tiles, const Visit& visit) {
  int64_t x = tiles.begin % t.x.tiles;
  int64_t y = tiles.begin / t.x.tiles % t.y.tiles;
  int64_t image = tiles.begin / t.x.tiles / t.y.tiles;
  for (int64_t tile = 0; tile < tiles.end - tiles.begin; ++tile) {
    visit(tile, image, y, x);
    if (++x < t.x.tiles) continue;
    x = 0;
    if (++y < t.y.tiles) continue;
    y = 0;
    ++image;
  }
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

void gather_windows(Matrices to, const float* input, const float* /*zeros*/, const Tiling& tiling, Interval tiles) {
  const Tiling t = tiling;
  const int64_t line = t.x.input_extent * t.channels;
  const int64_t run = t.x.taps * t.channels;
  for_tiles(t, tiles, [&](int64_t tile, int64_t image, int64_t y, int64_t x) {
    const int64_t top = at(t.y.input, y);
    const int64_t left = at(t.x.input, x);
    const int64_t origin = (image * t.y.input_extent + top) * line + left * t.channels;
    // Without gaps between the taps, the part of a run that lies within the image is contiguous.
    const int64_t begin = smaller(larger(-left * t.channels, 0), run);
    const int64_t end = larger(smaller(line - left * t.channels, run), begin);
    float* row = to.data + tile * to.row;
    for (int64_t i = 0; i < t.y.taps; ++i, row += run) {
      const int64_t from = origin + i * t.y.tap_distance * line;
      if (!is_input(t.y, top + i * t.y.tap_distance)) {
        clear_run(row, run);
      } else if (t.x.tap_distance == 1) {
        clear_run(row, begin);
        copy_run(row + begin, input + (from + begin), end - begin);
        clear_run(row + end, run - end);
      } else {
        for (int64_t j = 0; j < t.x.taps; ++j) {
          const int64_t shift = j * t.x.tap_distance;
          if (!is_input(t.x, left + shift)) clear_run(row + j * t.channels, t.channels);
          else copy_run(row + j * t.channels, input + (from + shift * t.channels), t.channels);
        }
      }
    }
  });
}

/// Stores a row of the grid of points.
template <int Size>
[[gnu::always_inline]] inline void store_points(float* to, int64_t point, int row, const Line<Size>& line) {
  to += row * Size * point;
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

template <int Size, int Tile>
void scatter(float* output, Panels from, const Epilogue& epilogue, const Tiling& tiling, TileBlock block) {
  const Tiling t = tiling;
  const Epilogue e = epilogue;
  const bool plain = e.bias == nullptr && e.addend == nullptr && !e.relu && e.gate == nullptr;
  for_tiles(t, block.tiles, [&](int64_t tile, int64_t image, int64_t y, int64_t x) {
    const OutputTile pixels(t, image, y, x);
    for_vectors<float>(block.outputs.end - block.outputs.begin, [&](int64_t column, auto lanes) {
      const float* points = column_of(from, column) + tile * kPanelColumns;
      const int64_t channel = block.outputs.begin + column;
      const auto write = [&](int i, Line<Tile> line) {
        if (Tile > 1 && i >= pixels.rows) return;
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
      transform_square<Size, Tile>([&](int i, int j) { return load(points + (i * Size + j) * from.point); },
                                   [](const auto& line) { return collect<Tile>(line); }, write);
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

/// The weights from one channel to a vector of outputs, in a row-major filter. Lanes past the last output repeat it.
class Taps {
 public:
  Taps(const Tiling& t, int64_t channel, int64_t output)
      : y_(t.y.filter),
        x_(t.x.filter),
        first_(channel * t.channel_stride + output * t.output_stride),
        stride_(t.output_stride),
        last_(t.outputs - output - 1) {}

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
};

/// Calls `visit(taps, their place in the panels)`, in the order of the panels. With `Fill` the last panel is whole.
template <bool Fill, class Visit>
[[gnu::always_inline]] inline void for_taps(Panels panels, const Tiling& t, Interval channels, const Visit& visit) {
  for (int64_t left = 0; left < t.outputs; left += kPanelColumns) {
    for (int64_t channel = channels.begin; channel < channels.end; ++channel) {
      for (int64_t output = left; output < left + kPanelColumns && (Fill || output < t.outputs); output += kWidth) {
        visit(Taps(t, channel, output), column_of(panels, output) + channel * kPanelColumns);
      }
    }
  }
}

[[gnu::always_inline]] inline Floats sum_of_copies(const float* first, int copies, int64_t distance) {
  Floats sum = load(first);
  for (int copy = 1; copy < copies; ++copy) sum += load(first + copy * distance);
  return sum;
}

void pack_windows(Panels to, const float* filter, const Tiling& tiling, Interval channels) {
  const Tiling t = tiling;
  for_taps<true>(to, t, channels, [&](const Taps& taps, float* row) {
    for (int64_t i = 0; i < t.y.taps; ++i) {
      for (int64_t j = 0; j < t.x.taps; ++j, row += t.channels * kPanelColumns) store(row, taps.read(filter, i, j));
    }
  });
}

void unpack_windows(float* filter, Panels from, int copies, int64_t distance, const Tiling& tiling, Interval channels) {
  const Tiling t = tiling;
  for_taps<false>(from, t, channels, [&](const Taps& taps, const float* row) {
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
  for_taps<true>(to, t, channels, [&](const Taps& taps, float* points) {
    const auto write = [&](int i, Line<Size> line) {
      for (int j = 0; j < Size; ++j) line[j] *= kWeights<Size>.of[i][j];
      store_points(points, to.point, i, line);
    };
    transform_square<Kernel, Size>([&](int i, int j) { return taps.read(filter, i, j); },
                                   [](const auto& line) { return evaluate<Size>(line); }, write);
  });
}

template <int Size, int Kernel>
void unpack_tiles(float* filter, Panels from, int copies, int64_t distance, const Tiling& tiling, Interval channels) {
  const Tiling t = tiling;
  for_taps<false>(from, t, channels, [&](const Taps& taps, const float* points) {
    const auto read = [&](int i, int j) {
      return sum_of_copies(points + (i * Size + j) * from.point, copies, distance) * kWeights<Size>.of[i][j];
    };
    const auto write = [&](int i, const Line<Kernel>& line) {
      for (int j = 0; j < Kernel; ++j) taps.write(filter, i, j, line[j]);
    };
    transform_square<Size, Kernel>(read, [](const auto& line) { return collect<Kernel>(line); }, write);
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
