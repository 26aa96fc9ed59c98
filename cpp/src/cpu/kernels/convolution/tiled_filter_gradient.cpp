// The gradient of a tiled convolution's filter: products over the tiles give that of the packed filter, which is then
// unpacked. Of the tiles and the filter, the larger goes through them in pieces that stay in the cache.
#include <algorithm>
#include <utility>

#include "core/team.h"
#include "cpu/half_precision.h"
#include "cpu/kernels/convolution/image_groups.h"
#include "cpu/kernels/convolution/planar_convolution.h"
#include "cpu/kernels/convolution/tile_split.h"
#include "cpu/kernels/convolution/tiled_convolution.h"
#include "cpu/kernels/convolution/tiled_operands.h"

namespace hetu::cpu_kernels {
namespace tiled {
namespace {

/// What it costs to write an element of a packed gradient and add it up.
constexpr int64_t kSummingCost = 32;

/// `Tiles` whose rows are terms of sums over the tiles. So it is the tiles that are paired, and not the weights.
struct GradientTiles : Tiles {
  GradientTiles(const KernelSpec& spec, const TiledConvolution& p, int64_t channels)
      : Tiles(p, spec.inputs[0].shape(), spec.inputs[1].shape(), channels), together(p.pairs ? 2 : 1) {
    depth = phases[0].depth = p.depth() / p.channels() * channels;
    row = gathered_row(depth, p.tile > 1 || channels % kPanelColumns == 0);
    if (depth >= 4 * kPanelColumns) row = odd_lines(row);
  }

  const simd::Tiling& tiling() const { return phases[0]; }
  int64_t rows_for(int64_t tiles) const { return ceil_div(tiles, together); }

  /// A band of the left operand is read once for each panel, so it has to fit in the cache.
  void sum(simd::Panels sums, simd::Matrices inputs, simd::Panels gradients, simd::TileBlock block, bool accumulate,
           simd::Upcoming ahead) const {
    constexpr int64_t kBand = 288;
    for (int64_t top = 0; top < depth; top += kBand, sums.data += kBand * kPanelColumns, inputs.data += kBand) {
      multiply(sums, inputs, gradients,
               {points, std::min(kBand, depth - top), length(block.outputs), rows_for(length(block.tiles)), true,
                accumulate, method.matrices},
               std::exchange(ahead, {}));
    }
  }

  int64_t together;
};

/// Each share of the tiles sums the gradient of the whole packed filter, and unpacking adds those up.
class ManyTilesGradient final : public Kernel {
 public:
  ManyTilesGradient(const KernelSpec& spec, const TiledConvolution& p)
      : operands_(spec, p),
        tiles_(spec, p, p.channels()),
        split_(p, tiles_.tiling().tiles, kSummingCost, spec.threads),
        panels_(ceil_div(p.outputs(), kPanelColumns)),
        unpacked_(panels_ * ceil_div(p.channels(), simd::kTurnedChannels)),
        unpacking_parts_(parts_for(tiles_.packed_size(p.outputs()) * split_.tile_parts, kGrain, spec.threads)) {
    Blocking blocking = p.tile == 1 ? kDirectBlocks : kWinogradBlocks;
    blocking.least_tiles *= tiles_.together;
    split_.cut(blocking, tiles_.points * (tiles_.row + split_.most_outputs));
    rows_ = tiles_.rows_for(split_.block_tiles);
    input_slot_ = odd_lines(rows_ * tiles_.row);
    gradient_slot_ = odd_lines(rows_ * split_.most_outputs);
    WorkspaceLayout layout;
    inputs_ = layout.add<float>(tiles_.points * input_slot_, split_.parts());
    gradients_ = layout.add<float>(tiles_.points * gradient_slot_, split_.parts());
    sums_ = layout.add<float>(tiles_.packed_size(p.outputs()), split_.tile_parts);
    zeros_ = layout.add<float>(tiles_.zeros);
    scratch_ = layout.add<float>(tiles_.turned, unpacking_parts_);
    workspace_bytes = layout.bytes;
  }

  void launch(const Launch& launch) const override {
    const simd::Factors factors = operands_.factors(launch);
    std::fill_n(zeros_.in(launch), tiles_.zeros, 0);
    parallel_parts(split_.parts(), [&](int part) { sum(launch, factors, part); });
    parallel_parts(unpacking_parts_, [&](int part) { unpack(launch, factors, part); });
  }

 private:
  static constexpr Blocking kDirectBlocks{6144, 96};
  static constexpr Blocking kWinogradBlocks{65536, 36};

  void sum(const Launch& launch, const simd::Factors& factors, int part) const {
    const simd::Tiling& t = tiles_.tiling();
    const simd::Matrices inputs{inputs_.in(launch, part), input_slot_, tiles_.row};
    const simd::Panels gradients{gradients_.in(launch, part), gradient_slot_, rows_ * kPanelColumns};
    for (int64_t number = 0; number < split_.blocks; ++number) {
      const simd::TileBlock block = split_.block(part, t.tiles, number);
      if (length(block.tiles) == 0) break;
      const simd::Span next = split_.block(part, t.tiles, number + 1).tiles;
      tiles_.method.gather_transposed(inputs, factors.input, zeros_.in(launch), t, block.tiles);
      tiles_.method.gather_gradient(gradients, factors.output, t, block);
      tiles_.sum(tiles_.packed(sums_.in(launch, part / split_.output_parts), t.outputs, block.outputs.begin), inputs,
                 gradients, block, number > 0,
                 {{lines_of(factors.input, true, t, next), lines_of(factors.output, false, t, next)}});
    }
  }

  void unpack(const Launch& launch, const simd::Factors& factors, int part) const {
    const simd::Tiling& t = tiles_.tiling();
    const Range ours = share_of(unpacked_, part, unpacking_parts_);
    const int64_t pieces = unpacked_ / panels_;
    for (int64_t i = ours.begin; i < ours.end; ++i) {
      const simd::Span outputs = piece_of(t.outputs, kPanelColumns, i / pieces);
      const simd::PackedSums sums{tiles_.packed(sums_.in(launch), t.outputs, outputs.begin), split_.tile_parts,
                                  static_cast<int64_t>(sums_.stride / sizeof(float))};
      tiles_.method.unpack(factors, sums, t, piece_of(t.channels, simd::kTurnedChannels, i % pieces), outputs,
                           scratch_.in(launch, part));
    }
  }

  GradientOperands operands_;
  GradientTiles tiles_;
  Split split_;
  int64_t panels_;
  int64_t unpacked_;  // the blocks of the filter that are unpacked one by one
  int unpacking_parts_;
  int64_t rows_;
  int64_t input_slot_;
  int64_t gradient_slot_;
  WorkspaceLayout::Array<float> inputs_;
  WorkspaceLayout::Array<float> gradients_;
  WorkspaceLayout::Array<float> sums_;
  WorkspaceLayout::Array<float> zeros_;
  WorkspaceLayout::Array<float> scratch_;
};

/// All tiles are gathered first. Each piece of the filter is then summed and unpacked by one thread, in its cache.
class FewTilesGradient final : public Kernel {
 public:
  FewTilesGradient(const KernelSpec& spec, const TiledConvolution& p)
      : operands_(spec, p),
        size_(p, 1),
        pieces_(ceil_div(p.channels(), size_.channels)),
        piece_(spec, p, size_.channels),
        last_(spec, p, p.channels() - (pieces_ - 1) * size_.channels),
        tiles_(piece_.tiling().tiles),
        rows_(piece_.rows_for(tiles_)),
        row_(std::max(piece_.row, last_.row)),
        blocks_(ceil_div(p.outputs(), size_.outputs)),
        parts_(parts_for(blocks_ * pieces_, 1, spec.threads)),
        input_point_(odd_lines(rows_ * row_)),
        gradient_point_(odd_lines(rows_ * size_.outputs)) {
    WorkspaceLayout layout;
    inputs_ = layout.add<float>(pieces_ * piece_.points * input_point_);
    gradients_ = layout.add<float>(blocks_ * piece_.points * gradient_point_);
    zeros_ = layout.add<float>(piece_.zeros);
    sums_ = layout.add<float>(piece_.packed_size(size_.outputs), parts_);
    scratch_ = layout.add<float>(piece_.turned, parts_);
    workspace_bytes = layout.bytes;
  }

  void launch(const Launch& launch) const override {
    std::fill_n(zeros_.in(launch), piece_.zeros, 0);
    parallel_parts(parts_, [&](int part) { gather(launch, span_of(share_of(tiles_, part, parts_, piece_.together))); });
    parallel_parts(parts_, [&](int part) {
      const Range ours = share_of(blocks_ * pieces_, part, parts_);
      offer_items(ours.size(), [&](int64_t number, int worker) {
        // The larger operand stays in the cache while the other changes.
        const int64_t item = ours.begin + number;
        if (row_ > size_.outputs) sum(launch, item / blocks_, item % blocks_, worker);
        else sum(launch, item % pieces_, item / pieces_, worker);
      });
    });
  }

 private:
  const GradientTiles& tiles_of(int64_t piece) const { return piece + 1 < pieces_ ? piece_ : last_; }
  simd::Span outputs_of(int64_t block) const { return piece_of(piece_.tiling().outputs, size_.outputs, block); }

  simd::Matrices inputs(const Launch& launch, int64_t piece, int64_t row = 0) const {
    return {inputs_.in(launch) + piece * piece_.points * input_point_ + row * row_, input_point_, row_};
  }

  simd::Panels gradients(const Launch& launch, int64_t block, int64_t row = 0) const {
    return {gradients_.in(launch) + block * piece_.points * gradient_point_ + row * kPanelColumns, gradient_point_,
            rows_ * kPanelColumns};
  }

  void gather(const Launch& launch, simd::Span tiles) const {
    if (length(tiles) == 0) return;
    const int64_t row = piece_.rows_for(tiles.begin);
    for (int64_t piece = 0; piece < pieces_; ++piece) {
      piece_.method.gather_transposed(inputs(launch, piece, row),
                                      operands_.factors(launch, piece * size_.channels).input, zeros_.in(launch),
                                      tiles_of(piece).tiling(), tiles);
    }
    for (int64_t block = 0; block < blocks_; ++block) {
      piece_.method.gather_gradient(gradients(launch, block, row), operands_.factors(launch).output, piece_.tiling(),
                                    {tiles, outputs_of(block)});
    }
  }

  void sum(const Launch& launch, int64_t piece, int64_t block, int worker) const {
    const GradientTiles& tiles = tiles_of(piece);
    const simd::Tiling& t = tiles.tiling();
    const simd::Span outputs = outputs_of(block);
    const simd::Factors factors = operands_.factors(launch, piece * size_.channels);
    const simd::Panels sums = tiles.packed(sums_.in(launch, worker), size_.outputs);
    tiles.sum(sums, inputs(launch, piece), gradients(launch, block), {{0, tiles_}, outputs}, false,
              {{lines_of(factors.filter, t.channels, outputs)}});
    tiles.method.unpack(factors, {sums, 1, 0}, t, {0, t.channels}, outputs, scratch_.in(launch, worker));
  }

  GradientOperands operands_;
  FilterPieces size_;
  int64_t pieces_;
  GradientTiles piece_;
  GradientTiles last_;
  int64_t tiles_;
  int64_t rows_;
  int64_t row_;
  int64_t blocks_;
  int parts_;
  int64_t input_point_;
  int64_t gradient_point_;
  WorkspaceLayout::Array<float> inputs_;
  WorkspaceLayout::Array<float> gradients_;
  WorkspaceLayout::Array<float> zeros_;
  WorkspaceLayout::Array<float> sums_;
  WorkspaceLayout::Array<float> scratch_;
};

Prepared prepare_filter_gradient(const KernelSpec& spec) {
  const bool alike = spec.inputs[0].dtype() == spec.inputs[1].dtype();
  const TiledConvolution p = method_for(spec.attributes, alike ? spec.inputs[0].dtype() : DType::Float32);
  // Whichever keeps less in memory: all tiles, or the sums that each share of them goes through again and again.
  constexpr int64_t kCachedSums = 1 << 17;
  const int64_t tiles = p.tiles(spec.inputs[1].shape());
  const int64_t sums = p.packed_shape().elements();
  const int64_t copies = std::max(Split(p, tiles, kSummingCost, spec.threads).tile_parts, 2);
  if (sums >= kCachedSums &&
      tiles * p.points() * (p.depth() + p.outputs()) <= copies * sums * p.points() / p.matrices())
    return named(describe(p), std::make_unique<FewTilesGradient>(spec, p));
  return named(describe(p), std::make_unique<ManyTilesGradient>(spec, p));
}

}  // namespace
}  // namespace tiled

Prepared prepare_tiled_filter_gradient(const KernelSpec& spec) {
  const TiledConvolution p(spec.attributes);
  if (p.planar) return named(tiled::describe(p), tiled::prepare_planar_filter_gradient(spec, p));
  // Beside the rounding of half precision, that of a long sum is nothing.
  if (has_half_operand(spec)) return tiled::prepare_filter_gradient(spec);
  return prepare_in_image_groups(spec, kMostPixelsInBlocks, tiled::prepare_filter_gradient);
}

}  // namespace hetu::cpu_kernels
