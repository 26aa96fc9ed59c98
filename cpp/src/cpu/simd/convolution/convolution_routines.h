// A float32 convolution of channels-last images is three steps on a block of tiles: gather them into matrices,
// multiply those by the packed filter's, and scatter the products.
//
// In the direct method a tile is one output pixel, and there is one matrix, whose rows hold all inputs under a window.
// Winograd's method evaluates a square tile at a grid of points, and has a matrix for each, whose rows hold channels.
#pragma once

#include <cstdint>

#include "cpu/simd/level.h"

namespace hetu::simd {

struct Interval {
  int64_t begin;
  int64_t end;
};

/// The places `first + i * step`.
struct Progression {
  int64_t first;
  int64_t step;
};

/// How the tiles lie along one axis of the images.
struct Sweep {
  int64_t tiles;
  int64_t input_extent;
  int64_t output_extent;
  Progression input;   ///< The first pixel that each tile reads, which may lie in the padding.
  Progression output;  ///< The first pixel that it writes.
  int64_t taps;
  int64_t tap_distance;  ///< In input pixels.
  Progression filter;    ///< The offset of each tap in the row-major filter.
};

/// Tiles count through the batch. A data gradient is a convolution too, whose input is the gradient.
struct Tiling {
  Sweep y, x;
  int64_t channels;
  int64_t outputs;
  int64_t channel_stride;  ///< In the row-major filter, as is the next.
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
  int64_t row = kPanelColumns;  ///< Only `multiply` takes another, for images that serve as they are.
};

struct PointProducts {
  int64_t points;
  int64_t rows;
  int64_t columns;
  int64_t depth;
  bool transposed;  ///< Whether the left matrices are.
  bool accumulate;
};

/// Memory that the next steps will touch. A product waits for nothing, so it fetches that into the cache meanwhile.
struct Lookahead {
  struct Run {
    const float* first;
    int64_t count;
  };

  static constexpr int kRuns = 4;
  Run runs[kRuns];
};

/// What happens to each output, in this order. Pointers may be null, and the images may be the output itself.
struct TileEpilogue {
  const float* bias;
  const float* addend;
  bool relu;
  const float* gate;  ///< The output is zero where this is not positive.
};

/// The tiles and the output channels that a call works on. Its matrices start with the first of each.
struct TileBlock {
  Interval tiles;
  Interval outputs;
};

/// What is convolved, as it was given. Winograd's transforms mix all pixels of a tile, so where a result is huge or not
/// finite it is computed again from these, directly.
struct Factors {
  const float* input;
  const float* other;  ///< The row-major filter, or for the filter's gradient, the gradient of the output.
  int64_t images;
};

struct ConvolutionMethod {
  /// `zeros` has one for each channel.
  void (*gather)(Matrices to, const float* input, const float* zeros, const Tiling& tiling, Interval tiles);
  void (*scatter)(float* output, Panels from, const Factors& factors, const TileEpilogue& epilogue,
                  const Tiling& tiling, TileBlock block);
  void (*pack)(Panels to, const float* filter, const Tiling& tiling, Interval channels);

  /// The transposes of `scatter` and `pack`, for the filter's gradient. That is the sum of `copies`, `distance` apart.
  void (*gather_gradient)(Panels to, const float* gradient, const Tiling& tiling, TileBlock block);
  void (*unpack)(float* filter, Panels from, int copies, int64_t distance, const Factors& factors, const Tiling& tiling,
                 Interval channels);
};

struct ConvolutionRoutines {
  /// A point's product may overwrite the left matrices of the points before it.
  void (*multiply)(Panels products, Matrices left, Panels right, const PointProducts& size, Lookahead ahead);

  ConvolutionMethod direct;
  ConvolutionMethod tile2_kernel3;
  ConvolutionMethod tile4_kernel3;
  ConvolutionMethod tile2_kernel5;
};

HETU_SIMD_TABLE(ConvolutionRoutines, convolution_routines)

}  // namespace hetu::simd
