// A convolution of channels-last images is three steps on a block of tiles: gather them into matrices, multiply those
// by the packed filter's, and scatter the products. Images and filters in half precision are converted on the way.
//
// In the direct method a tile is one output pixel, and there is one matrix, whose rows hold all inputs under a window.
// Winograd's method evaluates a larger tile at a grid of points, and has a matrix for each, whose rows hold channels.
//
// For bf16 arithmetic, the place of each float of the factors holds a pair: two terms of the product's sums.
#pragma once

#include <cstdint>

#include "cpu/simd/extents.h"
#include "cpu/simd/level.h"
#include "cpu/simd/stored.h"

namespace hetu::simd {

/// The places `first + i * step`.
struct Progression {
  int64_t first;
  int64_t step;
};

/// How the tiles lie along one axis of the images.
struct Sweep {
  int64_t tiles;
  int64_t interleaved;  ///< So many tiles, each a pixel after the last, share one step of the next two.
  Progression input;    ///< The first pixel that each tile reads, which may lie in the padding.
  Progression output;   ///< The first pixel that it writes.
  int64_t input_extent;
  int64_t output_extent;
  int64_t taps;
  int64_t tap_distance;     ///< In input pixels.
  int64_t output_distance;  ///< Between the pixels that a tile writes.
  Progression filter;       ///< The offset of each tap in the row-major filter.
};

/// Tiles count through the batch. A data gradient is a convolution too, whose input is the gradient.
struct Tiling {
  Sweep y, x;
  int64_t tiles;
  int64_t channels;  ///< Those that are summed, which may be only some of the input's.
  int64_t pixel;     ///< All of the input's.
  int64_t outputs;
  int64_t first_row;  ///< Of the packed filter's matrices.
  int64_t depth;      ///< The count of those rows.
};

/// Weights in row-major order.
struct Filter {
  StoredFloats weights;
  FloatFormat rounding;  ///< What they are rounded to as they are read.
  int64_t taps;
  int64_t channel_stride;
  int64_t output_stride;
};

/// Left operands: a row-major matrix for each point. Gathering writes whole vectors, so a row needs room for that.
struct Matrices {
  float* data;
  int64_t point;
  int64_t row;
};

inline constexpr int64_t kPanelColumns = 16;

/// Right operands and products: a matrix for each point, cut into row-major panels of `kPanelColumns`.
struct Panels {
  float* data;
  int64_t point;
  int64_t panel;
};

struct PointProducts {
  int64_t points;
  int64_t rows;
  int64_t columns;
  int64_t depth;
  bool transposed;  ///< Whether the left matrices are. Then the products are the filter's, and else the right ones.
  bool accumulate;
  const uint8_t* matrices;  ///< As in `ConvolutionMethod`.
};

/// Memory that the next steps will touch. A product waits for nothing, so it fetches that into the cache meanwhile.
struct Upcoming {
  struct Run {
    const void* first;
    int64_t bytes;
    int64_t repeats = 1;
    int64_t stride = 0;  ///< In bytes.
  };

  static constexpr int kRuns = 4;
  Run runs[kRuns];
};

/// What happens to each output, in this order. Pointers may be null, and the images may be the output itself.
struct TileEpilogue {
  StoredFloats bias;
  StoredFloats addend;
  bool relu;
  StoredFloats gate;  ///< The output is zero where this is not positive.
};

/// The tiles and the output channels that a call works on. Its matrices start with the first of each.
struct TileBlock {
  Span tiles;
  Span outputs;
};

/// The operands as they were given. Winograd's transforms mix all pixels of a tile, so where a result is huge or not
/// finite it is computed again from these, directly.
struct Factors {
  StoredFloats input;
  Filter filter;
  StoredFloats output;  ///< Or its gradient.
  int64_t images;
};

/// Packed gradients of a filter that add up to it.
struct PackedSums {
  Panels first;
  int copies;
  int64_t distance;
};

/// Packing and unpacking turn this many channels at a time, in `kPanelColumns` floats of scratch for each of their
/// taps.
inline constexpr int64_t kTurnedChannels = 16;

struct ConvolutionMethod {
  /// `zeros` has a float for each element of a row of a window.
  using Gather = void (*)(Matrices to, StoredFloats input, const float* zeros, const Tiling& tiling, Span tiles);

  /// For each point, its matrix of the packed filter. Points may share one, and meet them in order.
  const uint8_t* matrices;

  Gather gather;
  void (*scatter)(const Factors& factors, Panels from, const TileEpilogue& epilogue, const Tiling& tiling,
                  TileBlock block);

  /// For all phases, which differ only in their taps. `to` starts with the first of `outputs`.
  void (*pack)(Panels to, const Filter& filter, const Tiling* phases, int64_t count, Span outputs, float* scratch);

  /// For the filter's gradient, whose sums go over tiles. The last two are the transposes of `scatter` and `pack`.
  Gather gather_transposed;
  void (*gather_gradient)(Panels to, StoredFloats gradient, const Tiling& tiling, TileBlock block);
  void (*unpack)(const Factors& factors, const PackedSums& sums, const Tiling& tiling, Span channels, Span outputs,
                 float* scratch);
};

/// A point's product may overwrite the left matrices of the points before it.
using MultiplyPoints = void (*)(Panels products, Matrices left, Panels right, const PointProducts& size,
                                const Upcoming& ahead);

struct ConvolutionRoutines {
  MultiplyPoints multiply;
  ConvolutionMethod direct;

  /// Only where `has_bf16_arithmetic()`, and for images in bf16.
  MultiplyPoints multiply_pairs;
  ConvolutionMethod direct_pairs;
};

struct WinogradMethod {
  int64_t tile;  ///< Along an axis of one tap, a tile has one pixel instead.
  int64_t rows;  ///< Of a phase's taps, as is the next.
  int64_t columns;
  int64_t stride;  ///< From one output's window to the next.
  ConvolutionMethod steps;
};

struct WinogradRoutines {
  const WinogradMethod* methods;
  uint64_t count;
};

HETU_SIMD_TABLE(ConvolutionRoutines, convolution_routines)
HETU_SIMD_TABLE(WinogradRoutines, winograd_routines)

}  // namespace hetu::simd
