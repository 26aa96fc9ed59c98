// How a tiled convolution is cut into phases and tiles, and its filter into matrices.
#pragma once

#include "cpu/kernels/kernels.h"
#include "cpu/rewrite/fused_images.h"
#include "cpu/simd/convolution/convolution_routines.h"

namespace hetu::cpu_kernels::tiled {

using simd::kPanelColumns;
static_assert(kPanelColumns == TiledConvolution::kAlignment);

constexpr int64_t round_up(int64_t count, int64_t step) { return ceil_div(count, step) * step; }

/// An odd number of cache lines, at which distance many rows fall into different sets of the cache.
constexpr int64_t odd_lines(int64_t count) { return (ceil_div(count, kPanelColumns) | 1) * kPanelColumns; }

inline simd::Span span_of(Range range) { return {range.begin, range.end}; }
inline int64_t length(simd::Span range) { return range.end - range.begin; }

/// Piece `number` of `count` items, where a piece has `step`.
inline simd::Span piece_of(int64_t count, int64_t step, int64_t number) {
  return {number * step, std::min((number + 1) * step, count)};
}

inline int64_t bytes_of(simd::StoredFloats x, int64_t count) {
  return count * (x.format == simd::FloatFormat::Float32 ? 4 : 2);
}

inline simd::StoredFloats after(simd::StoredFloats x, int64_t count) {
  return {static_cast<char*>(x.data) + bytes_of(x, count), x.format};
}

/// The method that `attributes` name for factors of `dtype`, on this processor.
TiledConvolution method_for(const Attributes& attributes, DType dtype);

/// What `explain` shows of it.
std::string describe(const TiledConvolution& p);

/// The filter from `channel` on.
simd::Filter filter_of(const TiledConvolution& p, simd::StoredFloats weights, simd::FloatFormat rounding,
                       int64_t channel = 0);

/// The memory that holds some channels of `filter` for some outputs.
simd::Upcoming::Run lines_of(const simd::Filter& filter, int64_t channels, simd::Span outputs);

/// Roughly the memory of `images` that `tiles` read, or write.
simd::Upcoming::Run lines_of(simd::StoredFloats images, bool read, const simd::Tiling& phase, simd::Span tiles);

/// A convolution over `channels` of its input's.
struct Tiles {
  Tiles(const TiledConvolution& p, const Shape& input, const Shape& output, int64_t channels);

  /// The floats of a packed filter for `outputs`.
  int64_t packed_size(int64_t outputs) const { return matrices * point_size(outputs); }

  /// That filter, from a panel's first `output` and from `row` on.
  simd::Panels packed(float* data, int64_t outputs, int64_t output = 0, int64_t row = 0) const {
    return {data + output * depth + row * kPanelColumns, point_size(outputs), depth * kPanelColumns};
  }

  void pack(simd::Panels to, const simd::Filter& filter, simd::Span outputs, float* scratch) const {
    method.pack(to, filter, phases.data(), std::ssize(phases), outputs, scratch);
  }

  int64_t point_size(int64_t outputs) const { return depth * round_up(outputs, kPanelColumns) + kPanelColumns; }

  const simd::ConvolutionMethod& method;
  simd::MultiplyPoints multiply;

  /// The pixels of a data gradient that are equal modulo the stride see the same taps: each such phase is a
  /// convolution of its own, with those taps reversed. Any other convolution has one phase. The first has most tiles.
  std::vector<simd::Tiling> phases;

  int64_t points;
  int64_t matrices;   ///< Of the packed filter.
  int64_t depth = 0;  ///< Of all phases.
  int64_t row = 0;    ///< Of a left operand, with the room that gathering needs.
  int64_t zeros;      ///< The floats that gathering wants.
  int64_t turned;     ///< The floats of scratch that packing wants.
};

/// The room for `count` floats that are gathered in runs of any length.
constexpr int64_t gathered_row(int64_t count, bool whole_vectors) {
  return round_up(count + (whole_vectors ? 0 : kPanelColumns), kPanelColumns);
}

/// How much of a filter that is never whole in memory is packed, or summed, at a time.
struct FilterPieces {
  FilterPieces(const TiledConvolution& p, int threads);

  int64_t channels;
  int64_t outputs;
};

}  // namespace hetu::cpu_kernels::tiled
