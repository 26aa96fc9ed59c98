#include "hetu/train/initializers.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "core/parallel.h"
#include "core/philox.h"
#include "hetu/core/settings.h"
#include "ops/variable.h"

namespace hetu::init {
namespace {

using Draws = std::array<float, 4>;

enum class Distribution : uint8_t { Uniform, Normal, TruncatedNormal };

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

struct Sampler {
  Distribution distribution;
  Shape shape;
  double offset;
  double scale;

  Draws block(const RandomSequence& first, uint64_t seed, uint64_t number, uint64_t index) const {
    if (distribution == Distribution::Uniform) return uniform_draws(first.block(index));
    Draws draws = normal_draws(first.block(index));
    for (size_t i = 0; distribution == Distribution::TruncatedNormal && i < draws.size(); ++i) {
      for (uint64_t attempt = 1; std::fabs(draws[i]) > 2; ++attempt) {
        draws[i] = normal_draws(RandomSequence(seed, RandomUse::Initializer, number, attempt).block(index))[i];
      }
    }
    return draws;
  }

  Tensor operator()(uint64_t seed, uint64_t number) const {
    Tensor tensor = Tensor::empty(shape);
    const std::span<float> values = tensor.values<float>();
    const RandomSequence first(seed, RandomUse::Initializer, number, 0);
    const int64_t blocks = ceil_div(tensor.elements(), 4);
    parallel_for(blocks, parts_for(blocks, 4096, num_threads()), [&](Range range) {
      for (auto index = static_cast<size_t>(range.begin); index < static_cast<size_t>(range.end); ++index) {
        const Draws draws = block(first, seed, number, index);
        for (size_t i = index * 4; i < std::min(index * 4 + 4, values.size()); ++i) {
          values[i] = static_cast<float>(offset + scale * draws[i % 4]);
        }
      }
    });
    return tensor;
  }
};

Shape with_an_axis(const Shape& shape) { return shape.empty() ? Shape{1} : shape; }

Node make(std::string_view function, const Shape& shape, StateSpec state, const Options& options, const Site& site) {
  state.type = TensorType{DType::Float32, with_an_axis(shape)};
  return make_variable(options.name.empty() ? message("{}_initializer", function) : options.name, std::move(state),
                       options.trainable, site);
}

Node sampled(std::string_view function, Sampler sampler, const Options& options, const Site& site) {
  require(std::isfinite(sampler.offset) && std::isfinite(sampler.scale) && sampler.scale >= 0, ErrorKind::Value,
          "{} ({}): its arguments must be finite, and its {} cannot be negative; it is {}", function, site,
          sampler.distribution == Distribution::Uniform ? "range" : "deviation", sampler.scale);
  sampler.shape = with_an_axis(sampler.shape);
  return make(function, sampler.shape, {.draw = sampler}, options, site);
}

/// The variance is `gain` over the fans' mean, in which the fan-out has the weight `out_share`.
Node scaled(std::string_view function, Distribution distribution, double gain, double out_share, const Shape& shape,
            const Options& options, const Site& site) {
  require(shape.rank() >= 2 && std::ranges::min(shape) >= 0, ErrorKind::Shape,
          "{} ({}): the shape {} needs at least two axes, and no negative size", function, site, shape);
  const double fan = (static_cast<double>(shape[1]) * (1 - out_share) + static_cast<double>(shape[0]) * out_share) *
                     static_cast<double>(shape.slice(2).elements());
  const double variance = fan > 0 ? gain / fan : 0;
  const double limit = std::sqrt(3 * variance);
  return sampled(function,
                 distribution == Distribution::Uniform ? Sampler{distribution, shape, -limit, 2 * limit}
                                                       : Sampler{distribution, shape, 0, std::sqrt(variance)},
                 options, site);
}

}  // namespace

Node zeros(const Shape& shape, const Options& options, const Site& site) {
  return make("zeros", shape, {.fill = 0}, options, site);
}

Node ones(const Shape& shape, const Options& options, const Site& site) {
  return make("ones", shape, {.fill = 1}, options, site);
}

Node constant(const Shape& shape, double value, const Options& options, const Site& site) {
  return make("constant", shape, {.fill = value}, options, site);
}

Node random_uniform(const Shape& shape, double low, double high, const Options& options, const Site& site) {
  return sampled("random_uniform", {Distribution::Uniform, shape, low, high - low}, options, site);
}

Node random_normal(const Shape& shape, double mean, double stddev, const Options& options, const Site& site) {
  return sampled("random_normal", {Distribution::Normal, shape, mean, stddev}, options, site);
}

Node truncated_normal(const Shape& shape, double mean, double stddev, const Options& options, const Site& site) {
  return sampled("truncated_normal", {Distribution::TruncatedNormal, shape, mean, stddev}, options, site);
}

Node xavier_normal(const Shape& shape, const Options& options, const Site& site) {
  return scaled("xavier_normal", Distribution::Normal, 1, 0.5, shape, options, site);
}

Node xavier_uniform(const Shape& shape, const Options& options, const Site& site) {
  return scaled("xavier_uniform", Distribution::Uniform, 1, 0.5, shape, options, site);
}

Node he_normal(const Shape& shape, const Options& options, const Site& site) {
  return scaled("he_normal", Distribution::Normal, 2, 0, shape, options, site);
}

Node he_uniform(const Shape& shape, const Options& options, const Site& site) {
  return scaled("he_uniform", Distribution::Uniform, 2, 0, shape, options, site);
}

Node lecun_normal(const Shape& shape, const Options& options, const Site& site) {
  return scaled("lecun_normal", Distribution::Normal, 1, 0, shape, options, site);
}

Node lecun_uniform(const Shape& shape, const Options& options, const Site& site) {
  return scaled("lecun_uniform", Distribution::Uniform, 1, 0, shape, options, site);
}

}  // namespace hetu::init
