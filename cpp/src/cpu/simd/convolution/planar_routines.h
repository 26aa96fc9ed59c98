// A convolution with only a few outputs cannot fill the lanes with those. So a window of its input is turned into a
// plane for each channel, and the lanes hold pixels. Each term of its sums is then a weight times a shifted plane.
#pragma once

#include "cpu/simd/convolution/convolution_routines.h"

namespace hetu::simd {

inline constexpr int64_t kMostPlanarOutputs = 4;

/// Routines go so many floats past the last pixel of a plane.
inline constexpr int64_t kPlaneSlack = 64;

struct Planes {
  float* data;
  int64_t plane;
  int64_t row;
};

/// A part of one channels-last image, which may reach into the padding.
struct ImageWindow {
  StoredFloats image;
  int64_t height;
  int64_t width;
  int64_t channels;
  Span rows;
  Span columns;
};

struct PlanarTerm {
  int64_t shift;   ///< From the start of the first plane.
  int64_t weight;  ///< Counts the taps of all channels.
};

struct PlanarTerms {
  const PlanarTerm* first;
  int64_t count;
  int64_t outputs;
};

/// A line of outputs, whose pixels come from `phases` sets of planes in turn.
struct PlanarLine {
  const float* sums;
  int64_t plane;
  int64_t phases;
  int64_t outputs;
  int64_t pixels;
};

struct PlanarRoutines {
  void (*to_planes)(Planes to, const ImageWindow& window);

  /// Writes `kMostPlanarOutputs` floats for each weight, and needs room for `kPanelColumns`.
  void (*read_weights)(float* to, const Filter& filter, int64_t channels, int64_t outputs);

  /// Writes the first `pixels` of a plane for each output.
  void (*convolve)(Planes to, const float* planes, const float* weights, PlanarTerms terms, int64_t pixels);

  /// Writes from `place` of the output on. `scratch` holds a pixel of each phase more than the line.
  void (*store_line)(StoredFloats output, const TileEpilogue& epilogue, int64_t place, const PlanarLine& line,
                     float* scratch);

  /// Adds to `sums[output * terms.count + weight]` the products of each term's plane with each of the gradient's.
  void (*correlate)(double* sums, const float* planes, Planes gradient, PlanarTerms terms, int64_t rows,
                    int64_t columns);

  void (*store_sums)(StoredFloats to, const double* sums, int64_t count);
};

HETU_SIMD_TABLE(PlanarRoutines, planar_routines)

}  // namespace hetu::simd
