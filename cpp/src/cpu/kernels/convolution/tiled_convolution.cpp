// Convolution of our own, direct or by Winograd's method, in the steps of simd/convolution/convolution_routines.h.
// Of the tiles and the filter, the larger goes through them in pieces that stay in the cache.
#include "cpu/kernels/convolution/tiled_convolution.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "core/team.h"
#include "cpu/kernels/convolution/planar_convolution.h"
#include "cpu/kernels/convolution/tile_split.h"
#include "cpu/kernels/convolution/tiled_operands.h"
#include "cpu/rewrite/convolution_cost.h"

namespace hetu::cpu_kernels {
namespace tiled {
namespace {

/// Packs a whole filter, panel by panel.
class FilterPacker {
 public:
  FilterPacker(const TiledConvolution& p, int threads, WorkspaceLayout& layout)
      : tiles_(p, Shape::filled(4, 1), Shape::filled(4, 1), p.channels()),
        outputs_(p.outputs()),
        parts_(parts_for(ceil_div(outputs_, kPanelColumns), ceil_div(kGrain, tiles_.packed_size(1)), threads)),
        scratch_(layout.add<float>(tiles_.turned, parts_)) {}

  void run(const Launch& launch, float* packed, const simd::Filter& filter) const {
    parallel_parts(parts_, [&](int part) {
      const simd::Span ours = span_of(share_of(outputs_, part, parts_, kPanelColumns));
      tiles_.pack(tiles_.packed(packed, outputs_, ours.begin), filter, ours, scratch_.in(launch, part));
    });
    for (int64_t point = 1; point <= tiles_.matrices; ++point)
      std::fill_n(packed + point * tiles_.point_size(outputs_) - kPanelColumns, kPanelColumns, 0);
  }

 private:
  Tiles tiles_;
  int64_t outputs_;
  int parts_;
  WorkspaceLayout::Array<float> scratch_;
};

/// Each thread takes a block of tiles through the whole packed filter.
class ManyTilesKernel final : public Kernel {
 public:
  ManyTilesKernel(const KernelSpec& spec, const TiledConvolution& p)
      : operands_(spec, p),
        tiles_(p, spec.inputs[0].shape(), spec.outputs[0].shape(), p.channels()),
        split_(p, tiles_.phases[0].tiles, kReadingCost, spec.threads) {
    const int64_t width = std::max(tiles_.row, split_.most_outputs);
    split_.cut(p.tile == 1 ? kDirectBlocks : kWinogradBlocks, tiles_.points * width);
    slot_ = odd_lines(split_.block_tiles * width);
    WorkspaceLayout layout;
    slots_ = layout.add<float>((tiles_.points + 1) * slot_, split_.parts());
    zeros_ = layout.add<float>(tiles_.zeros);
    if (!p.packed) {
      packer_.emplace(p, spec.threads, layout);
      packed_ = layout.add<float>(tiles_.packed_size(p.outputs()));
    }
    workspace_bytes = layout.bytes;
  }

  void launch(const Launch& launch) const override {
    const Operands operands{operands_.factors(launch), operands_.epilogue(launch),
                            packer_ ? packed_.in(launch) : launch.get<float>(1), zeros_.in(launch)};
    std::fill_n(zeros_.in(launch), tiles_.zeros, 0);
    if (packer_) packer_->run(launch, operands.packed, operands.factors.filter);
    parallel_parts(split_.parts(), [&](int part) {
      offer_items(split_.blocks, [&](int64_t number, int worker) {
        for (const simd::Tiling& phase : tiles_.phases) run(operands, slots_.in(launch, worker), phase, part, number);
      });
    });
  }

 private:
  static constexpr Blocking kDirectBlocks{4096, 48};
  static constexpr Blocking kWinogradBlocks{32768, 24};
  static constexpr int64_t kReadingCost = 6;

  struct Operands {
    simd::Factors factors;
    simd::TileEpilogue epilogue;
    float* packed;
    const float* zeros;
  };

  void run(const Operands& operands, float* slots, const simd::Tiling& phase, int part, int64_t number) const {
    const simd::TileBlock block = split_.block(part, phase.tiles, number);
    if (length(block.tiles) == 0) return;
    const auto& [factors, epilogue, packed, zeros] = operands;
    const auto written = [&](simd::StoredFloats tensor, bool wanted = true) {
      return wanted && split_.output_parts == 1 ? lines_of(tensor, false, phase, block.tiles) : simd::Upcoming::Run{};
    };
    const simd::Upcoming ahead{
        {written(epilogue.gate), written(epilogue.addend, epilogue.addend.data != factors.output.data),
         written(factors.output),
         lines_of(factors.input, true, phase, split_.block(part, phase.tiles, number + 1).tiles)}};
    // Each point's product takes the slot that the point before has just been read from, which halves the footprint.
    const simd::Panels products{slots, slot_, split_.block_tiles * kPanelColumns};
    const simd::Matrices inputs{slots + slot_, slot_, tiles_.row};
    tiles_.method.gather(inputs, factors.input, zeros, phase, block.tiles);
    tiles_.multiply(
        products, inputs, tiles_.packed(packed, phase.outputs, block.outputs.begin, phase.first_row),
        {tiles_.points, length(block.tiles), length(block.outputs), phase.depth, false, false, tiles_.method.matrices},
        ahead);
    tiles_.method.scatter(factors, products, epilogue, phase, block);
  }

  ConvolutionOperands operands_;
  Tiles tiles_;
  Split split_;
  std::optional<FilterPacker> packer_;
  int64_t slot_;
  WorkspaceLayout::Array<float> slots_;
  WorkspaceLayout::Array<float> zeros_;
  WorkspaceLayout::Array<float> packed_;
};

/// All tiles are gathered first. Each thread then packs the filter of some outputs, a few channels at a time, and
/// multiplies by that piece while it is in the cache.
class FewTilesKernel final : public Kernel {
 public:
  FewTilesKernel(const KernelSpec& spec, const TiledConvolution& p)
      : operands_(spec, p),
        size_(p, spec.threads),
        pieces_(ceil_div(p.channels(), size_.channels)),
        whole_(p, spec.inputs[0].shape(), spec.outputs[0].shape(), p.channels()),
        piece_(p, spec.inputs[0].shape(), spec.outputs[0].shape(), size_.channels),
        last_(p, spec.inputs[0].shape(), spec.outputs[0].shape(), p.channels() - (pieces_ - 1) * size_.channels),
        tiles_(whole_.phases[0].tiles),
        blocks_(ceil_div(p.outputs(), size_.outputs)),
        parts_(parts_for(blocks_, 1, spec.threads)),
        products_point_(odd_lines(tiles_ * size_.outputs)) {
    for (const simd::Tiling& phase : piece_.phases) {
      const int64_t row =
          phase.depth == 0 ? 0 : gathered_row(phase.depth, p.tile > 1 || p.channels() % kPanelColumns == 0);
      slots_.push_back({piece_size_, odd_lines(tiles_ * row), row});
      piece_size_ += whole_.points * slots_.back().point;
    }
    WorkspaceLayout layout;
    inputs_ = layout.add<float>(pieces_ * piece_size_);
    zeros_ = layout.add<float>(whole_.zeros);
    products_ = layout.add<float>(std::ssize(slots_) * whole_.points * products_point_, parts_);
    packed_ = layout.add<float>(piece_.packed_size(size_.outputs), parts_);
    scratch_ = layout.add<float>(piece_.turned, parts_);
    workspace_bytes = layout.bytes;
  }

  void launch(const Launch& launch) const override {
    std::fill_n(zeros_.in(launch), whole_.zeros, 0);
    parallel_parts(parts_, [&](int part) { gather(launch, part); });
    parallel_parts(parts_, [&](int part) {
      const Range ours = share_of(blocks_, part, parts_);
      offer_items(ours.size(), [&](int64_t number, int worker) { convolve(launch, ours.begin + number, worker); });
    });
  }

 private:
  /// Where a phase's left operands lie within those of a piece.
  struct Slot {
    int64_t offset;
    int64_t point;
    int64_t row;
  };

  const Tiles& tiles_of(int64_t piece) const { return piece + 1 < pieces_ ? piece_ : last_; }

  simd::Matrices inputs(const Launch& launch, int64_t piece, size_t phase, int64_t tile = 0) const {
    const Slot& slot = slots_[phase];
    return {inputs_.in(launch) + piece * piece_size_ + slot.offset + tile * slot.row, slot.point, slot.row};
  }

  simd::Panels products(const Launch& launch, int worker, size_t phase) const {
    return {products_.in(launch, worker) + static_cast<int64_t>(phase) * whole_.points * products_point_,
            products_point_, tiles_ * kPanelColumns};
  }

  void gather(const Launch& launch, int part) const {
    for (int64_t piece = 0; piece < pieces_; ++piece) {
      const simd::StoredFloats images = operands_.factors(launch, piece * size_.channels).input;
      for (size_t i = 0; i < slots_.size(); ++i) {
        const simd::Tiling& phase = tiles_of(piece).phases[i];
        const simd::Span ours = span_of(share_of(phase.tiles, part, parts_));
        if (length(ours) > 0 && phase.depth > 0)
          whole_.method.gather(inputs(launch, piece, i, ours.begin), images, zeros_.in(launch), phase, ours);
      }
    }
  }

  void convolve(const Launch& launch, int64_t block, int worker) const {
    const auto outputs_of = [&](int64_t number) { return piece_of(whole_.phases[0].outputs, size_.outputs, number); };
    const auto filter = [&](int64_t piece) { return operands_.factors(launch, piece * size_.channels).filter; };
    const simd::Span outputs = outputs_of(block);
    float* packed = packed_.in(launch, worker);
    for (int64_t piece = 0; piece < pieces_; ++piece) {
      const Tiles& tiles = tiles_of(piece);
      tiles.pack(tiles.packed(packed, size_.outputs), filter(piece), outputs, scratch_.in(launch, worker));
      const int64_t next = (piece + 1) % pieces_;
      const int64_t next_block = std::min(next == 0 ? block + 1 : block, blocks_ - 1);
      simd::Upcoming ahead{{lines_of(filter(next), tiles_of(next).phases[0].channels, outputs_of(next_block))}};
      for (size_t i = 0; i < slots_.size(); ++i) {
        const simd::Tiling& phase = tiles.phases[i];
        if (piece > 0 && phase.depth == 0) continue;
        tiles.multiply(
            products(launch, worker, i), inputs(launch, piece, i),
            tiles.packed(packed, size_.outputs, 0, phase.first_row),
            {tiles.points, phase.tiles, length(outputs), phase.depth, false, piece > 0, tiles.method.matrices},
            std::exchange(ahead, {}));
      }
    }
    for (size_t i = 0; i < slots_.size(); ++i) {
      const simd::Tiling& phase = whole_.phases[i];
      if (phase.tiles == 0) continue;
      whole_.method.scatter(operands_.factors(launch), products(launch, worker, i), operands_.epilogue(launch), phase,
                            {{0, phase.tiles}, outputs});
    }
  }

  ConvolutionOperands operands_;
  FilterPieces size_;
  int64_t pieces_;
  Tiles whole_;
  Tiles piece_;
  Tiles last_;
  int64_t tiles_;
  int64_t blocks_;
  int parts_;
  int64_t products_point_;
  std::vector<Slot> slots_;
  int64_t piece_size_ = 0;
  WorkspaceLayout::Array<float> inputs_;
  WorkspaceLayout::Array<float> zeros_;
  WorkspaceLayout::Array<float> products_;
  WorkspaceLayout::Array<float> packed_;
  WorkspaceLayout::Array<float> scratch_;
};

}  // namespace
}  // namespace tiled

Prepared prepare_pack_filter(const KernelSpec& spec) {
  const TiledConvolution p = tiled::method_for(spec.attributes, spec.inputs[0].dtype());
  WorkspaceLayout layout;
  const tiled::FilterPacker packer(p, spec.threads, layout);
  return make_kernel([p, packer, arguments = StoredArguments(spec)](const Launch& launch) {
    packer.run(launch, launch.get<float>(1), tiled::filter_of(p, arguments.get(launch, 0), arguments.format(0)));
  }, layout.bytes);
}

Prepared prepare_tiled_convolution(const KernelSpec& spec) {
  const TiledConvolution p = tiled::method_for(spec.attributes, spec.outputs[0].dtype());
  if (p.planar) return named(tiled::describe(p), tiled::prepare_planar_convolution(spec, p));
  // Only the outputs are shared among threads there, so many threads are better served by the other.
  const bool has_outputs = 4 * p.outputs() >= spec.threads * tiled::kPanelColumns;
  if (!p.packed && has_outputs && has_few_tiles(p, spec.outputs[0].shape()))
    return named(tiled::describe(p), std::make_unique<tiled::FewTilesKernel>(spec, p));
  return named(tiled::describe(p), std::make_unique<tiled::ManyTilesKernel>(spec, p));
}

}  // namespace hetu::cpu_kernels
