#include "cpu/kernels/convolution/tiling.h"

#include <algorithm>
#include <numeric>

namespace hetu::cpu_kernels::tiled {
namespace {

const simd::ConvolutionMethod& routines_of(const TiledConvolution& p) {
  if (p.tile > 1) return *simd::winograd_routines().find(p.tile, p.phase_taps(0), p.phase_taps(1));
  return p.pairs ? simd::convolution_routines().direct_pairs : simd::convolution_routines().direct;
}

std::vector<simd::Sweep> sweeps_of(const TiledConvolution& p, int axis, int64_t input, int64_t output) {
  const int64_t kernel = p.window.kernel[axis];
  const int64_t stride = p.window.stride[axis];
  const int64_t padding = p.window.padding[axis];
  const int64_t dilation = p.window.dilation[axis];
  const int64_t tap = axis == 0 ? p.filter[3] : 1;
  const int64_t tile = p.tile_side(axis);
  const int64_t interleaved = p.interleaved(axis);
  const int64_t step = tile * interleaved;
  if (!p.transposed) {
    return {{.tiles = p.tiles_along(axis, output),
             .interleaved = interleaved,
             .input = {-padding, stride * step},
             .output = {0, step},
             .input_extent = input,
             .output_extent = output,
             .taps = kernel,
             .tap_distance = dilation,
             .output_distance = interleaved,
             .filter = {0, tap}}};
  }
  const int64_t common = std::gcd(stride, dilation);
  const int64_t period = stride / common;
  std::vector<simd::Sweep> sweeps;
  for (int64_t first = 0; first < stride; ++first) {
    int64_t last = kernel - 1;
    while (last >= 0 && (first + padding - last * dilation) % stride != 0) --last;
    sweeps.push_back({.tiles = p.tiles_along(axis, std::max<int64_t>(output - first, 0)),
                      .interleaved = interleaved,
                      .input = {(first + padding - last * dilation) / stride, step},
                      .output = {first, stride * step},
                      .input_extent = input,
                      .output_extent = output,
                      .taps = last < 0 ? 0 : last / period + 1,
                      .tap_distance = dilation / common,
                      .output_distance = stride * interleaved,
                      .filter = {last * tap, -period * tap}});
  }
  return sweeps;
}

}  // namespace

TiledConvolution method_for(const Attributes& attributes, DType dtype) {
  TiledConvolution p(attributes);
  p.pairs = p.pairs && dtype == DType::BFloat16 && simd::has_bf16_arithmetic();
  if (p.pairs) p.tile = 1;
  return p;
}

std::string describe(const TiledConvolution& p) {
  if (p.tile > 1) return message("Winograd {}x{}", p.tile_side(0), p.tile_side(1));
  if (p.planar) return "planar";
  return p.pairs ? "direct bf16" : "direct";
}

simd::Filter filter_of(const TiledConvolution& p, simd::StoredFloats weights, simd::FloatFormat rounding,
                       int64_t channel) {
  const int64_t taps = p.filter[2] * p.filter[3];
  const int64_t whole = p.filter[1] * taps;
  const int64_t channel_stride = p.transposed ? whole : taps;
  return {after(weights, channel * channel_stride), rounding, taps, channel_stride, p.transposed ? taps : whole};
}

simd::Lookahead::Run lines_of(const simd::Filter& filter, int64_t channels, simd::Interval outputs) {
  const void* first = after(filter.weights, outputs.begin * filter.output_stride).data;
  const auto bytes = [&](int64_t count) { return bytes_of(filter.weights, count); };
  if (filter.channel_stride == filter.taps)
    return {first, bytes(channels * filter.taps), length(outputs), bytes(filter.output_stride)};
  return {first, bytes(length(outputs) * filter.taps), channels, bytes(filter.channel_stride)};
}

simd::Lookahead::Run lines_of(simd::StoredFloats images, bool read, const simd::Tiling& phase, simd::Interval tiles) {
  const simd::Sweep& y = phase.y;
  const simd::Sweep& x = phase.x;
  if (images.data == nullptr || y.interleaved > 1 || length(tiles) < std::max<int64_t>(x.tiles, 1)) return {};
  if (read && phase.depth == 0) return {};
  const simd::Progression tops = read ? y.input : y.output;
  const int64_t height = read ? y.input_extent : y.output_extent;
  const int64_t width = read ? x.input_extent * phase.pixel : x.output_extent * phase.outputs;
  const auto line = [&](int64_t tile, int64_t down) {
    const int64_t row = tile / x.tiles;
    return row / y.tiles * height + std::clamp<int64_t>(tops.first + row % y.tiles * tops.step + down, 0, height);
  };
  const int64_t first = line(tiles.begin, 0);
  const int64_t reach = tops.step + (read ? (y.taps - 1) * y.tap_distance : 0);
  return {after(images, first * width).data, bytes_of(images, (line(tiles.end - 1, reach) - first) * width)};
}

Tiles::Tiles(const TiledConvolution& p, const Shape& input, const Shape& output, int64_t channels)
    : method(routines_of(p)),
      multiply(p.pairs ? simd::convolution_routines().multiply_pairs : simd::convolution_routines().multiply),
      points(p.points()),
      zeros(channels * p.filter[3]),
      turned(std::min(channels, simd::kTurnedChannels) * p.filter[2] * p.filter[3] * kPanelColumns) {
  const int64_t terms_in_row = p.pairs ? 2 : 1;
  for (const simd::Sweep& y : sweeps_of(p, 0, input[2], output[2])) {
    for (const simd::Sweep& x : sweeps_of(p, 1, input[3], output[3])) {
      const int64_t rows = ceil_div(channels * (p.tile == 1 ? y.taps * x.taps : 1), terms_in_row);
      phases.push_back({y, x, input[0] * y.tiles * x.tiles, channels, p.channels(), p.outputs(), depth, rows});
      depth += rows;
      row = std::max(row, gathered_row(rows, p.tile > 1 || channels % kPanelColumns == 0));
    }
  }
}

FilterPieces::FilterPieces(const TiledConvolution& p, int threads) {
  constexpr int64_t kWinogradChannels = 32;
  constexpr int64_t kDirectDepth = 576;
  constexpr int64_t kMostOutputs = 64;
  const int64_t turns = std::max<int64_t>(kDirectDepth / (p.filter[2] * p.filter[3] * simd::kTurnedChannels), 1);
  channels = std::min(p.tile > 1 ? kWinogradChannels : turns * simd::kTurnedChannels, p.channels());
  outputs = std::min(kMostOutputs, round_up(ceil_div(p.outputs(), threads), kPanelColumns));
}

}  // namespace hetu::cpu_kernels::tiled
