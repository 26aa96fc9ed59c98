#include "core/sampler.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "core/convert.h"
#include "core/parallel.h"
#include "core/philox.h"
#include "hetu/core/settings.h"

namespace hetu {
namespace {

using Draws = std::array<float, 4>;

using Distribution = Sampler::Distribution;

Draws uniform_draws(const PhiloxWords& words) {
  return {unit_interval(words[0]), unit_interval(words[1]), unit_interval(words[2]), unit_interval(words[3])};
}

// Box and Muller's transform.
Draws normal_draws(const PhiloxWords& words) {
  Draws draws = uniform_draws(words);
  for (size_t i = 0; i < draws.size(); i += 2) {
    const float radius = std::sqrt(-2 * std::log(1 - draws[i]));
    const float angle = 2 * std::numbers::pi_v<float> * draws[i + 1];
    draws[i] = radius * std::cos(angle);
    draws[i + 1] = radius * std::sin(angle);
  }
  return draws;
}

Draws block_of(Distribution distribution, const RandomSequence& first, uint64_t seed, uint64_t number, uint64_t index) {
  if (distribution == Distribution::Uniform) return uniform_draws(first.block(index));
  Draws draws = normal_draws(first.block(index));
  for (size_t i = 0; distribution == Distribution::TruncatedNormal && i < draws.size(); ++i) {
    for (uint64_t attempt = 1; std::fabs(draws[i]) > 2; ++attempt) {
      draws[i] =
          normal_draws(RandomSequence(seed, RandomUse::Initializer, number, first.step() + attempt).block(index))[i];
    }
  }
  return draws;
}

}  // namespace

void Sampler::draw(std::span<float> values, uint64_t seed, uint64_t number, int64_t first) const {
  const RandomSequence sequence(seed, RandomUse::Initializer, number, 0);
  const int64_t end = first + std::ssize(values);
  const int64_t blocks = ceil_div(end, 4) - first / 4;
  parallel_for(blocks, parts_for(blocks, 4096, num_threads()), [&](Range range) {
    for (int64_t block = first / 4 + range.begin; block < first / 4 + range.end; ++block) {
      const Draws draws = block_of(distribution, sequence, seed, number, static_cast<uint64_t>(block));
      for (int64_t i = std::max(block * 4, first); i < std::min(block * 4 + 4, end); ++i) {
        values[static_cast<size_t>(i - first)] = static_cast<float>(offset + scale * draws[static_cast<size_t>(i % 4)]);
      }
    }
  });
}

void Sampler::draw_row(void* row, const TensorType& type, uint64_t seed, uint64_t number, int64_t key) const {
  const auto convert = converter(type.dtype, DType::Float32);
  const int64_t width = type.shape.elements();
  const RandomSequence start(seed, RandomUse::Initializer, number, 0);
  // The key fills the counter's index, so the column goes in the half of its step that no attempt reaches.
  for (int64_t column = 0; column < width; column += 4) {
    const RandomSequence sequence = start.at_step(static_cast<uint64_t>(column) << 32);
    Draws draws = block_of(distribution, sequence, seed, number, static_cast<uint64_t>(key));
    for (float& draw : draws) draw = static_cast<float>(offset + scale * draw);
    convert(static_cast<char*>(row) + static_cast<size_t>(column) * size_of(type.dtype), 1, draws.data(), 1,
            std::min<int64_t>(4, width - column));
  }
}

}  // namespace hetu
