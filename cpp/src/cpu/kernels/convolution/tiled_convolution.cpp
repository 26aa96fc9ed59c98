// Float32 convolution of our own, direct or by Winograd's method. Each thread takes a block of tiles through all the
// steps of simd/convolution_routines.h while it is in the cache.
#include "cpu/kernels/convolution/tiled_convolution.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "core/team.h"
#include "cpu/kernels/convolution/image_groups.h"
#include "cpu/rewrite/fused_images.h"
#include "cpu/simd/convolution/convolution_routines.h"

namespace hetu::cpu_kernels {
namespace {

using simd::kPanelColumns;
static_assert(kPanelColumns == TiledConvolution::kAlignment);

constexpr int64_t kRegisterRows = 6;

/// A block has as many tiles as fit in `elements`, but enough to pay for going through the filter.
struct Blocking {
  int64_t elements;
  int64_t least_tiles;
};

constexpr Blocking kDirectBlocks{4096, 48};
constexpr Blocking kWinogradBlocks{32768, 24};
constexpr Blocking kDirectGradientBlocks{6144, 96};
constexpr Blocking kWinogradGradientBlocks{65536, 36};

// For `Split`: what it costs to read an element of the packed filter, and to write one of its gradient and add it up.
constexpr int64_t kReadingCost = 6;
constexpr int64_t kSummingCost = 24;

constexpr int64_t round_up(int64_t count, int64_t step) { return ceil_div(count, step) * step; }

/// An odd number of cache lines, at which distance many rows fall into different sets of the cache.
constexpr int64_t odd_lines(int64_t count) { return (ceil_div(count, kPanelColumns) | 1) * kPanelColumns; }

simd::Interval interval(Range range) { return {range.begin, range.end}; }
int64_t size_of(simd::Interval range) { return range.end - range.begin; }

const simd::ConvolutionMethod& method_of(const TiledConvolution& p) {
  const simd::ConvolutionRoutines& routines = simd::convolution_routines();
  if (p.tile == 1) return routines.direct;
  if (p.filter[2] == 5) return routines.tile2_kernel5;
  return p.tile == 2 ? routines.tile2_kernel3 : routines.tile4_kernel3;
}

/// The pixels of a data gradient that are equal modulo the stride see the same taps: each such phase is a convolution
/// of its own, with those taps reversed. Any other convolution has one phase.
std::vector<simd::Sweep> sweeps_of(const TiledConvolution& p, int axis, int64_t input, int64_t output) {
  const int64_t kernel = p.window.kernel[axis];
  const int64_t stride = p.window.stride[axis];
  const int64_t padding = p.window.padding[axis];
  const int64_t dilation = p.window.dilation[axis];
  const int64_t tap = axis == 0 ? p.filter[3] : 1;
  if (!p.transposed) {
    return {{ceil_div(output, p.tile),
             input,
             output,
             {-padding, stride * p.tile},
             {0, p.tile},
             kernel,
             dilation,
             {0, tap}}};
  }
  const int64_t common = std::gcd(stride, dilation);
  const int64_t period = stride / common;
  std::vector<simd::Sweep> sweeps;
  for (int64_t first = 0; first < stride; ++first) {
    int64_t last = kernel - 1;
    while (last >= 0 && (first + padding - last * dilation) % stride != 0) --last;
    sweeps.push_back({.tiles = ceil_div(std::max<int64_t>(output - first, 0), stride * p.tile),
                      .input_extent = input,
                      .output_extent = output,
                      .input = {(first + padding - last * dilation) / stride, p.tile},
                      .output = {first, stride * p.tile},
                      .taps = last < 0 ? 0 : last / period + 1,
                      .tap_distance = dilation / common,
                      .filter = {last * tap, -period * tap}});
  }
  return sweeps;
}

struct Phase {
  simd::Tiling tiling;
  int64_t tiles;
  int64_t depth;
  int64_t offset;  ///< In the packed filter.
  int64_t point;

  /// Its part of a packed filter, from a panel's first output on.
  simd::Panels filter(float* packed, int64_t output = 0) const {
    return {packed + offset + output * depth, point, depth * kPanelColumns};
  }
};

/// The lines of `images` that `tiles` read, or write. None where the tiles are only a piece of a line: the processor
/// foresees such long runs by itself.
simd::Lookahead::Run lines_of(const float* images, bool read, const Phase& phase, simd::Interval tiles) {
  const simd::Sweep& y = phase.tiling.y;
  const simd::Sweep& x = phase.tiling.x;
  if (images == nullptr || size_of(tiles) < std::max<int64_t>(x.tiles, 1) || (read && phase.depth == 0)) return {};
  const simd::Progression tops = read ? y.input : y.output;
  const int64_t height = read ? y.input_extent : y.output_extent;
  const int64_t width = read ? x.input_extent * phase.tiling.channels : x.output_extent * phase.tiling.outputs;
  const auto line = [&](int64_t tile, int64_t down) {
    const int64_t row = tile / x.tiles;
    return row / y.tiles * height + std::clamp<int64_t>(tops.first + row % y.tiles * tops.step + down, 0, height);
  };
  const int64_t first = line(tiles.begin, 0);
  const int64_t reach = tops.step + (read ? (y.taps - 1) * y.tap_distance : 0);
  return {images + first * width, (line(tiles.end - 1, reach) - first) * width};
}

std::vector<Phase> phases_of(const TiledConvolution& p, const Shape& input, const Shape& output) {
  const int64_t taps = p.filter[2] * p.filter[3];
  const int64_t filter = p.filter[1] * taps;
  std::vector<Phase> phases;
  int64_t offset = 0;
  for (const simd::Sweep& y : sweeps_of(p, 0, input[2], output[2])) {
    for (const simd::Sweep& x : sweeps_of(p, 1, input[3], output[3])) {
      const simd::Tiling tiling{
          y, x, p.channels(), p.outputs(), p.transposed ? filter : taps, p.transposed ? taps : filter};
      const int64_t depth = p.channels() * (p.tile == 1 ? y.taps * x.taps : 1);
      phases.push_back({tiling, input[0] * y.tiles * x.tiles, depth, offset, p.packed_shape()[1]});
      offset += depth * round_up(p.outputs(), kPanelColumns);
    }
  }
  return phases;
}

/// Threads share the tiles, or the outputs, or both. Those with the same tiles each gather them; those with the same
/// outputs each go through that part of the filter, which is dearer where the tiles are few.
class Split {
 public:
  /// Costs count multiplications of the product. `weight_cost` is that of one element of the packed filter.
  Split(const TiledConvolution& p, int64_t tiles, int64_t weight_cost, int threads)
      : outputs_(p.outputs()), weights_(p.packed_shape().elements()) {
    constexpr int64_t kGatherCost = 8;
    constexpr int64_t kLeastWork = 1 << 16;
    const int parts = parts_for(tiles * outputs_, ceil_div(kLeastWork, p.points() * p.depth()), threads);
    int64_t least = INT64_MAX;
    for (int across = 1; across <= parts; ++across) {
      const int64_t rows = ceil_div(tiles, parts / across);
      const int64_t columns = round_up(ceil_div(outputs_, across), kPanelColumns);
      const int64_t cost = rows * (columns + kGatherCost) + columns * weight_cost;
      if (cost >= least) continue;
      least = cost;
      tile_parts = static_cast<int>(std::min<int64_t>(parts / across, tiles));
      output_parts = static_cast<int>(ceil_div(outputs_, columns));
      block_tiles = rows;
      most_outputs = columns;
    }
  }

  int parts() const { return tile_parts * output_parts; }

  /// Cuts each part's tiles into blocks.
  void cut(Blocking blocking, int64_t tile_elements) {
    constexpr int64_t kCachedWeights = 1 << 19;
    const int64_t fitting = blocking.elements / tile_elements / kRegisterRows * kRegisterRows;
    // A filter that is far larger than a block comes from main memory, and is worth going through less often.
    const int64_t least = blocking.least_tiles * std::clamp<int64_t>(weights_ / kCachedWeights, 1, 4);
    blocks = ceil_div(block_tiles, std::max(fitting, least));
    if (blocks > 1) block_tiles = round_up(ceil_div(block_tiles, blocks), kRegisterRows);
  }

  /// One of a part's nearly equal blocks, which may be empty.
  simd::TileBlock block(int part, int64_t tiles, int64_t number) const {
    const Range ours = share_of(tiles, part / output_parts, tile_parts);
    const int64_t first = std::min(ours.begin + number * block_tiles, ours.end);
    return {{first, std::min(first + block_tiles, ours.end)},
            interval(share_of(outputs_, part % output_parts, output_parts, kPanelColumns))};
  }

  int tile_parts = 1;
  int output_parts = 1;
  int64_t blocks = 1;  ///< Of each part.
  int64_t block_tiles = 0;
  int64_t most_outputs = 0;

 private:
  int64_t outputs_;
  int64_t weights_;
};

/// Of a left operand, with the room that gathering needs.
int64_t row_length(const TiledConvolution& p, int64_t depth) {
  const bool overruns = p.tile == 1 && p.channels() % kPanelColumns != 0;
  return round_up(depth + (overruns ? kPanelColumns - 1 : 0), kPanelColumns);
}

/// Whether the image is its own matrix of windows.
bool is_pointwise(const simd::Tiling& tiling) {
  return std::ranges::all_of(std::array{tiling.y, tiling.x}, [](const simd::Sweep& sweep) {
    return sweep.taps == 1 && sweep.input.first == 0 && sweep.input.step == 1 && sweep.tiles == sweep.input_extent;
  });
}

class TiledConvolutionKernel final : public Kernel {
 public:
  TiledConvolutionKernel(const KernelSpec& spec, const TiledConvolution& p)
      : multiply_(simd::convolution_routines().multiply),
        method_(method_of(p)),
        phases_(phases_of(p, spec.inputs[0].shape(), spec.outputs[0].shape())),
        split_(p, phases_[0].tiles, kReadingCost, spec.threads),
        points_(p.points()),
        row_(row_length(p, std::ranges::max(phases_, {}, &Phase::depth).depth)),
        relu_(spec.attributes.flag("relu")),
        images_(spec.inputs[0].shape()[0]),
        output_(spec.inputs.size()) {
    size_t next = 2;
    bias_ = spec.attributes.flag("bias") ? next++ : 0;
    addend_ = spec.attributes.flag("addend") ? next++ : 0;
    gate_ = spec.attributes.flag("gate") ? next : 0;
    const int64_t width = std::max(row_, split_.most_outputs);
    split_.cut(p.tile == 1 ? kDirectBlocks : kWinogradBlocks, points_ * width);
    slot_ = odd_lines(split_.block_tiles * width);
    WorkspaceLayout layout;
    slots_ = layout.add<float>((points_ + 1) * slot_, split_.parts());
    zeros_ = layout.add<float>(p.channels());
    workspace_bytes = layout.bytes;
  }

  void launch(const Launch& launch) const override {
    const auto optional = [&](size_t argument) { return argument == 0 ? nullptr : launch.get<float>(argument); };
    const simd::TileEpilogue epilogue{optional(bias_), optional(addend_), relu_, optional(gate_)};
    std::fill_n(zeros_.in(launch), phases_[0].tiling.channels, 0);
    parallel_parts(split_.parts(), [&](int part) {
      offer_items(split_.blocks, [&](int64_t number, int worker) {
        for (const Phase& phase : phases_) run(launch, slots_.in(launch, worker), epilogue, phase, part, number);
      });
    });
  }

 private:
  void run(const Launch& launch, float* slots, const simd::TileEpilogue& epilogue, const Phase& phase, int part,
           int64_t number) const {
    const simd::TileBlock block = split_.block(part, phase.tiles, number);
    if (size_of(block.tiles) == 0) return;
    auto* images = launch.get<float>(0);
    auto* output = launch.get<float>(output_);
    const auto written = [&](const float* tensor) {
      return lines_of(split_.output_parts == 1 ? tensor : nullptr, false, phase, block.tiles);
    };
    const simd::Lookahead ahead{{written(epilogue.gate), written(epilogue.addend == output ? nullptr : epilogue.addend),
                                 written(output),
                                 lines_of(images, true, phase, split_.block(part, phase.tiles, number + 1).tiles)}};
    // Each point's product takes the slot that the point before has just been read from, which halves the footprint.
    const simd::Panels products{slots, slot_, split_.block_tiles * kPanelColumns};
    simd::Matrices inputs{slots + slot_, slot_, row_};
    if (is_pointwise(phase.tiling)) inputs = {images + block.tiles.begin * phase.depth, 0, phase.depth};
    else method_.gather(inputs, images, zeros_.in(launch), phase.tiling, block.tiles);
    multiply_(products, inputs, phase.filter(launch.get<float>(1), block.outputs.begin),
              {points_, size_of(block.tiles), size_of(block.outputs), phase.depth, false, false}, ahead);
    const simd::Factors factors{images, points_ > 1 ? launch.get<float>(output_ - 1) : nullptr, images_};
    method_.scatter(output, products, factors, epilogue, phase.tiling, block);
  }

  decltype(simd::ConvolutionRoutines::multiply) multiply_;
  const simd::ConvolutionMethod& method_;
  std::vector<Phase> phases_;
  Split split_;
  int64_t points_;
  int64_t row_;
  bool relu_;
  int64_t images_;
  size_t output_;  // an argument's number, as are the next three, for which 0 is none
  size_t bias_;
  size_t addend_;
  size_t gate_;
  int64_t slot_;
  WorkspaceLayout::Array<float> slots_;
  WorkspaceLayout::Array<float> zeros_;
};

int filter_parts(const TiledConvolution& p, int threads) {
  return parts_for(p.packed_shape().elements(), kGrain, threads);
}

/// Each share of the tiles sums the gradient of the packed filter, and unpacking adds those up.
class FilterGradientKernel final : public Kernel {
 public:
  FilterGradientKernel(const KernelSpec& spec, const TiledConvolution& p)
      : multiply_(simd::convolution_routines().multiply),
        method_(method_of(p)),
        phase_(phases_of(p, spec.inputs[0].shape(), spec.inputs[1].shape())[0]),
        split_(p, phase_.tiles, kSummingCost, spec.threads),
        unpacking_parts_(filter_parts(p, spec.threads)),
        images_(spec.inputs[0].shape()[0]),
        points_(p.points()),
        row_(phase_.depth < 64 ? row_length(p, phase_.depth) : odd_lines(row_length(p, phase_.depth))) {
    split_.cut(p.tile == 1 ? kDirectGradientBlocks : kWinogradGradientBlocks, points_ * (row_ + split_.most_outputs));
    input_slot_ = odd_lines(split_.block_tiles * row_);
    gradient_slot_ = odd_lines(split_.block_tiles * split_.most_outputs);
    WorkspaceLayout layout;
    inputs_ = layout.add<float>(points_ * input_slot_, split_.parts());
    gradients_ = layout.add<float>(points_ * gradient_slot_, split_.parts());
    sums_ = layout.add<float>(p.packed_shape().elements(), split_.tile_parts);
    zeros_ = layout.add<float>(p.channels());
    workspace_bytes = layout.bytes;
  }

  void launch(const Launch& launch) const override {
    std::fill_n(zeros_.in(launch), phase_.tiling.channels, 0);
    parallel_parts(split_.parts(), [&](int part) { sum(launch, part); });
    const simd::Factors factors{launch.get<float>(0), launch.get<float>(1), images_};
    parallel_for(phase_.tiling.channels, unpacking_parts_, [&](Range channels) {
      method_.unpack(launch.get<float>(2), phase_.filter(sums_.in(launch)), split_.tile_parts,
                     static_cast<int64_t>(sums_.stride / sizeof(float)), factors, phase_.tiling, interval(channels));
    });
  }

 private:
  void sum(const Launch& launch, int part) const {
    const auto* x = launch.get<float>(0);
    auto* g = launch.get<float>(1);
    const simd::Matrices inputs{inputs_.in(launch, part), input_slot_, row_};
    simd::Panels gradients{gradients_.in(launch, part), gradient_slot_, split_.block_tiles * kPanelColumns};
    // The direct method can read whole panels where they lie, unless long rows crowd them into few sets of the cache.
    const int64_t outputs = phase_.tiling.outputs;
    const bool in_place = points_ == 1 && outputs % kPanelColumns == 0 && outputs <= 4 * kPanelColumns;
    for (int64_t number = 0; number < split_.blocks; ++number) {
      const simd::TileBlock block = split_.block(part, phase_.tiles, number);
      if (size_of(block.tiles) == 0) break;
      const simd::Interval next = split_.block(part, phase_.tiles, number + 1).tiles;
      method_.gather(inputs, x, zeros_.in(launch), phase_.tiling, block.tiles);
      if (in_place) gradients = {g + block.tiles.begin * outputs + block.outputs.begin, 0, kPanelColumns, outputs};
      else method_.gather_gradient(gradients, g, phase_.tiling, block);
      // A band of the left operand is read once for each panel, so it has to fit in the cache.
      constexpr int64_t kBand = 288;
      simd::Lookahead ahead{{lines_of(x, true, phase_, next), lines_of(g, false, phase_, next)}};
      for (int64_t top = 0; top < phase_.depth; top += kBand) {
        simd::Panels sums = phase_.filter(sums_.in(launch, part / split_.output_parts), block.outputs.begin);
        sums.data += top * kPanelColumns;
        const int64_t rows = std::min(kBand, phase_.depth - top);
        multiply_(sums, {inputs.data + top, inputs.point, inputs.row}, gradients,
                  {points_, rows, size_of(block.outputs), size_of(block.tiles), true, number > 0},
                  std::exchange(ahead, {}));
      }
    }
  }

  decltype(simd::ConvolutionRoutines::multiply) multiply_;
  const simd::ConvolutionMethod& method_;
  Phase phase_;
  Split split_;
  int unpacking_parts_;
  int64_t images_;
  int64_t points_;
  int64_t row_;
  int64_t input_slot_;
  int64_t gradient_slot_;
  WorkspaceLayout::Array<float> inputs_;
  WorkspaceLayout::Array<float> gradients_;
  WorkspaceLayout::Array<float> sums_;
  WorkspaceLayout::Array<float> zeros_;
};

}  // namespace

Prepared prepare_pack_filter(const KernelSpec& spec) {
  const TiledConvolution p(spec.attributes);
  const Shape any_images = Shape::filled(4, 1);
  return make_kernel([&method = method_of(p), phases = phases_of(p, any_images, any_images), shape = p.packed_shape(),
                      channels = p.channels(), parts = filter_parts(p, spec.threads)](const Launch& launch) {
    auto* packed = launch.get<float>(1);
    parallel_for(channels, parts, [&](Range ours) {
      for (const Phase& phase : phases)
        method.pack(phase.filter(packed), launch.get<float>(0), phase.tiling, interval(ours));
    });
    for (int64_t point = 1; point <= shape[0]; ++point)
      std::fill_n(packed + point * shape[1] - kPanelColumns, kPanelColumns, 0);
  });
}

Prepared prepare_tiled_convolution(const KernelSpec& spec) {
  return std::make_unique<TiledConvolutionKernel>(spec, TiledConvolution(spec.attributes));
}

Prepared prepare_tiled_filter_gradient(const KernelSpec& spec) {
  return prepare_in_image_groups(spec, kMostPixelsInBlocks, [](const KernelSpec& group) -> Prepared {
    return std::make_unique<FilterGradientKernel>(group, TiledConvolution(group.attributes));
  });
}

}  // namespace hetu::cpu_kernels
