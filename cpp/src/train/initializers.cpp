#include "hetu/train/initializers.h"

#include <algorithm>
#include <cmath>

#include "ops/variable.h"

namespace hetu::init {
namespace {

using Distribution = Sampler::Distribution;

Shape with_an_axis(const Shape& shape) { return shape.empty() ? Shape{1} : shape; }

Node make(std::string_view function, const Shape& shape, StateSpec state, const Options& options, const Site& site) {
  state.type = TensorType{DType::Float32, with_an_axis(shape)};
  return make_variable(options.name.empty() ? message("{}_initializer", function) : options.name, std::move(state),
                       options.trainable, site);
}

Node sampled(std::string_view function, const Sampler& sampler, const Shape& shape, const Options& options,
             const Site& site) {
  require(std::isfinite(sampler.offset) && std::isfinite(sampler.scale) && sampler.scale >= 0, ErrorKind::Value,
          "{} ({}): its arguments must be finite, and its {} cannot be negative; it is {}", function, site,
          sampler.distribution == Distribution::Uniform ? "range" : "deviation", sampler.scale);
  return make(function, shape, {.sampler = sampler}, options, site);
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
                 distribution == Distribution::Uniform ? Sampler{distribution, -limit, 2 * limit}
                                                       : Sampler{distribution, 0, std::sqrt(variance)},
                 shape, options, site);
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
  return sampled("random_uniform", {Distribution::Uniform, low, high - low}, shape, options, site);
}

Node random_normal(const Shape& shape, double mean, double stddev, const Options& options, const Site& site) {
  return sampled("random_normal", {Distribution::Normal, mean, stddev}, shape, options, site);
}

Node truncated_normal(const Shape& shape, double mean, double stddev, const Options& options, const Site& site) {
  return sampled("truncated_normal", {Distribution::TruncatedNormal, mean, stddev}, shape, options, site);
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
