#include "cpu/kernels/convolution/tiling.h"

#include <algorithm>
#include <numeric>

namespace hetu::cpu_kernels::tiled {
namespace {

const simd::ConvolutionMethod& routines_of(const TiledConvolution& p) {
  if (p.tile == 1) return p.pairs ? simd::convolution_routines().direct_pairs : simd::convolution_routines().direct;
  const auto [methods, count] = simd::winograd_routines();
  return std::find_if(methods, methods + count, [&](const simd::WinogradMethod& method) {
    return method.tile == p.tile && method.rows == p.phase_taps(0) && method.columns == p.phase_taps(1) &&
           method.stride == (p.transposed ? 1 : p.window.stride[0]);
  })->steps;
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
  simd::Sweep sweep{.tiles = p.tiles_along(axis, output),
                    .interleaved = interleaved,
                    .input = {-padding, stride * step},
                    .output = {0, step},
                    .input_extent = input,
                    .output_extent = output,
                    .taps = kernel,
                    .tap_distance = dilation,
                    .output_distance = interleaved,
                    .filter = {0, tap}};
  if (p.doubles()) {
    sweep.input = {padding / 2, step / 2};
    sweep.filter = {(kernel - 1) * tap, -tap};
  }
  if (!p.transposed || p.doubles()) return {sweep};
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

simd::Upcoming::Run lines_of(const simd::Filter& filter, int64_t channels, simd::Span outputs) {
  const void* first = after(filter.weights, outputs.begin * filter.output_stride).data;
  const auto bytes = [&](int64_t count) { return bytes_of(filter.weights, count); };
  if (filter.channel_stride == filter.taps)
    return {first, bytes(channels * filter.taps), length(outputs), bytes(filter.output_stride)};
  return {first, bytes(length(outputs) * filter.taps), channels, bytes(filter.channel_stride)};
}

simd::Upcoming::Run lines_of(simd::StoredFloats images, bool read, const simd::Tiling& phase, simd::Span tiles) {
  const simd::Sweep& y = phase.y;
  const simd::Sweep& x = phase.x;
  if (images.data == nullptr || y.interleaved * x.interleaved > 1 || length(tiles) == 0) return {};
  if (read && phase.depth == 0) return {};
  const auto places = [&](const simd::Sweep& sweep) { return read ? sweep.input : sweep.output; };
  const auto extent = [&](const simd::Sweep& sweep) { return read ? sweep.input_extent : sweep.output_extent; };
  const auto halo = [&](const simd::Sweep& sweep) { return read ? (sweep.taps - 1) * sweep.tap_distance : 0; };
  const auto place = [&](const simd::Sweep& sweep, int64_t tile, int64_t further = 0) {
    return std::clamp<int64_t>(places(sweep).first + tile * places(sweep).step + further, 0, extent(sweep));
  };
  const auto line = [&](int64_t tile, int64_t further) {
    const int64_t row = tile / x.tiles;
    return row / y.tiles * extent(y) + place(y, row % y.tiles, further);
  };
  const int64_t pixel = read ? phase.pixel : phase.outputs;
  const int64_t width = extent(x) * pixel;
  const int64_t top = line(tiles.begin, 0);
  const int64_t reach = places(y).step + halo(y);
  if (length(tiles) >= x.tiles)
    return {after(images, top * width).data, bytes_of(images, (line(tiles.end - 1, reach) - top) * width)};
  return {after(images, top * width + place(x, tiles.begin % x.tiles) * pixel).data,
          bytes_of(images, (length(tiles) * places(x).step + halo(x)) * pixel), line(tiles.begin, reach) - top,
          bytes_of(images, width)};
}

Tiles::Tiles(const TiledConvolution& p, const Shape& input, const Shape& output, int64_t channels)
    : method(routines_of(p)),
      multiply(p.pairs ? simd::convolution_routines().multiply_pairs : simd::convolution_routines().multiply),
      points(p.points()),
      matrices(p.matrices()),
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
  constexpr int64_t kWinogradChannels = 48;
  constexpr int64_t kDirectDepth = 576;
  constexpr int64_t kMostOutputs = 64;
  const int64_t turns = std::max<int64_t>(kDirectDepth / (p.filter[2] * p.filter[3] * simd::kTurnedChannels), 1);
  channels = std::min(p.tile > 1 ? kWinogradChannels : turns * simd::kTurnedChannels, p.channels());
  outputs = std::min(kMostOutputs, round_up(ceil_div(p.outputs(), threads), 2 * kPanelColumns));
}

}  // namespace hetu::cpu_kernels::tiled
