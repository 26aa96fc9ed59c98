// How threads share a convolution whose packed filter is whole in memory.
#pragma once

#include "cpu/kernels/convolution/tiling.h"

namespace hetu::cpu_kernels::tiled {

/// A block has as many tiles as fit in `elements`, but enough to pay for going through the filter.
struct Blocking {
  int64_t elements;
  int64_t least_tiles;
};

/// Threads share the tiles, or the outputs, or both. Those with the same tiles each gather them; those with the same
/// outputs each go through that part of the filter, which is dearer where the tiles are few.
class Split {
 public:
  /// Costs count multiplications of the product. `weight_cost` is that of one element of the packed filter.
  Split(const TiledConvolution& p, int64_t tiles, int64_t weight_cost, int threads)
      : outputs_(p.outputs()), weights_(p.packed_shape().elements()) {
    constexpr int64_t kGatherCost = 12;
    constexpr int64_t kStartingCost = 256;  // of a part's first block, whose scratch is not in the cache
    constexpr int64_t kLeastWork = 1 << 16;
    const auto cost_of = [&](int64_t rows, int64_t columns) {
      return rows * (columns + kGatherCost) + columns * weight_cost + kStartingCost;
    };
    // What parts repeat may add a fifth to the work. Any further threads stay idle.
    const int64_t most_work = cost_of(tiles, round_up(outputs_, kPanelColumns)) * 6 / 5;
    const int parts = parts_for(tiles * outputs_, ceil_div(kLeastWork, p.points() * p.depth()), threads);
    int64_t least = INT64_MAX;
    for (int across = 1; across <= parts; ++across) {
      const int64_t columns = round_up(ceil_div(outputs_, across), kPanelColumns);
      if (ceil_div(outputs_, columns) != across) continue;
      for (int down = 1; down <= std::min<int64_t>(parts / across, tiles); ++down) {
        const int64_t rows = ceil_div(tiles, down);
        const int64_t cost = cost_of(rows, columns);
        if (cost >= least || (down * across > 2 && cost * down * across > most_work)) continue;
        least = cost;
        tile_parts = down;
        output_parts = across;
        block_tiles = rows;
        most_outputs = columns;
      }
    }
  }

  int parts() const { return tile_parts * output_parts; }

  /// Cuts each part's tiles into blocks.
  void cut(Blocking blocking, int64_t tile_elements) {
    constexpr int64_t kRegisterRows = 6;
    constexpr int64_t kCachedWeights = 1 << 19;
    const int64_t fitting = blocking.elements / tile_elements / kRegisterRows * kRegisterRows;
    // A filter that is far larger than a block comes from main memory, and is worth going through less often.
    const int64_t least = blocking.least_tiles * std::clamp<int64_t>(weights_ / kCachedWeights, 1, 4);
    int64_t most = std::max(fitting, least);
    // Many short parts would each fill their scratch only once. Smaller blocks let them use it again.
    if (parts() > 2 && weights_ < kCachedWeights / 2)
      most = std::clamp(block_tiles / 4, blocking.least_tiles / 2, most);
    blocks = ceil_div(block_tiles, most);
    if (blocks > 1) block_tiles = round_up(ceil_div(block_tiles, blocks), kRegisterRows);
  }

  /// One of a part's nearly equal blocks, which may be empty.
  simd::TileBlock block(int part, int64_t tiles, int64_t number) const {
    const Range ours = share_of(tiles, part / output_parts, tile_parts);
    const int64_t first = std::min(ours.begin + number * block_tiles, ours.end);
    return {{first, std::min(first + block_tiles, ours.end)},
            span_of(share_of(outputs_, part % output_parts, output_parts, kPanelColumns))};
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

}  // namespace hetu::cpu_kernels::tiled
