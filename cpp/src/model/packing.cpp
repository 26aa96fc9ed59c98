#include "model/packing.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cmath>

#include "core/element_types.h"
#include "core/parallel.h"
#include "hetu/core/error.h"
#include "hetu/core/settings.h"
#include "primitives/inference/packed_layout.h"

namespace hetu {
namespace {

using WeightGroup = std::array<float, kGroupColumns>;

float nearest_level(float value, float inverse, int bits) {
  constexpr float kRounder = 0x1.8p23F;
  const auto zero = static_cast<float>(packed_zero(bits));
  return std::min(std::max(value * inverse, -zero), zero - 1) + kRounder - kRounder;
}

/// Of some scales that put the largest weight near the lowest level, which has no twin, the one with the least squared
/// error. Large weights count more, since they mostly meet large inputs.
float best_scale(const WeightGroup& group, int bits) {
  const float largest = std::ranges::max(group, {}, [](float weight) { return std::fabs(weight); });
  const auto levels = static_cast<float>(packed_zero(bits));
  if (std::fabs(largest) < kLeastMagnitude) return 0;
  WeightGroup importance{};
  float mean_square = 0;
  for (const float weight : group) mean_square += weight / largest * (weight / largest) / kGroupColumns;
  for (size_t i = 0; i < group.size(); ++i)
    importance[i] = std::sqrt(mean_square + group[i] / largest * (group[i] / largest));
  float scale = -largest / levels;
  float best = 0;
  for (int step = -6; step <= 6; ++step) {
    const float inverse = -(levels + 0.15F * static_cast<float>(step)) / largest;
    float product = 0;
    float square = 0;
#pragma omp simd reduction(+ : product, square)
    for (size_t i = 0; i < kGroupColumns; ++i) {
      const float level = nearest_level(group[i], inverse, bits);
      product += importance[i] * level * group[i];
      square += importance[i] * level * level;
    }
    if (product * product <= best * square) continue;
    best = product * product / square;
    scale = product / square;
  }
  return scale;
}

/// Writes one row's words, which lie a tile's rows apart. False if the weights cannot be held.
bool pack_group(const WeightGroup& group, int bits, uint32_t* words, Float16* scale) {
  float inverse = 0;
  if (bits <= 8) {
    if (!std::ranges::all_of(group, [](float weight) { return std::isfinite(weight); })) return false;
    const float best = best_scale(group, bits);
    // Below its normal range a float16 is coarse, and rounding it down would clip or lose the weights.
    const float coarse = std::copysign(std::ceil(std::fabs(best) * 0x1p24F) * 0x1p-24F, best);
    *scale = convert<Float16>(std::fabs(best) < 0x1p-14F ? coarse : best);
    if (std::isinf(scale->widened())) return false;
    inverse = scale->widened() != 0 ? 1 / scale->widened() : 0;
  }
  for (int column = 0; column < kGroupColumns; ++column) {
    const float weight = group[static_cast<size_t>(column)];
    auto code = std::bit_cast<uint32_t>(weight);
    if (bits == 16) code = std::bit_cast<uint16_t>(convert<BFloat16>(weight));
    if (bits <= 8)
      code = static_cast<uint32_t>(static_cast<int>(nearest_level(weight, inverse, bits)) + packed_zero(bits));
    const PackedPlace place(bits, column);
    words[int64_t{place.word} * kTileRows] |= code << place.shift;
  }
  return true;
}

}  // namespace

PackedMatrix pack_matrix_of(const Tensor& matrix, bool transposed, int bits) {
  const Tensor wide = matrix.to(DType::Float32);
  const int64_t rows = wide.shape()[transposed ? 1 : 0];
  const int64_t columns = wide.shape()[transposed ? 0 : 1];
  const int64_t tiles = ceil_div(rows, kTileRows);
  const int64_t groups = ceil_div(columns, kGroupColumns);
  const PackedMatrix packed{Tensor::full({tiles, groups, bits, kTileRows}, 0, DType::Int32),
                            Tensor::empty({tiles, bits <= 8 ? groups : 0, kTileRows}, DType::Float16)};
  const auto* weights = static_cast<const float*>(wide.data());
  std::atomic<bool> fits = true;
  parallel_for(tiles * groups, parts_for(tiles * groups, 16, num_threads()), [&](Range blocks) {
    for (int64_t i = blocks.begin * kTileRows; i < blocks.end * kTileRows; ++i) {
      const int64_t block = i / kTileRows;
      const int64_t row = block / groups * kTileRows + i % kTileRows;
      const int64_t first = block % groups * kGroupColumns;
      WeightGroup group{};
      for (int64_t column = first; row < rows && column < std::min(first + kGroupColumns, columns); ++column)
        group[static_cast<size_t>(column - first)] = weights[transposed ? column * rows + row : row * columns + column];
      auto* words = static_cast<uint32_t*>(packed.words.data()) + block * bits * kTileRows + i % kTileRows;
      if (!pack_group(group, bits, words, bits <= 8 ? static_cast<Float16*>(packed.scales.data()) + i : nullptr))
        fits = false;
    }
  });
  require(fits, ErrorKind::Value, "it has a weight that is not finite, or too large for {} bits and a float16 scale",
          bits);
  return packed;
}

}  // namespace hetu
