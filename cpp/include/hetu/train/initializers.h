// Float32 variables that each executor fills from its seed, alike on every device and thread count.
#pragma once

#include "hetu/graph/node.h"

namespace hetu::init {

struct Options {
  std::string name;  ///< If empty, "<function>_initializer".
  bool trainable = true;
};

Node zeros(const Shape& shape, const Options& options = {}, const Site& site = {});
Node ones(const Shape& shape, const Options& options = {}, const Site& site = {});
Node constant(const Shape& shape, double value, const Options& options = {}, const Site& site = {});
Node random_uniform(const Shape& shape, double low, double high, const Options& options = {}, const Site& site = {});
Node random_normal(const Shape& shape, double mean, double stddev, const Options& options = {}, const Site& site = {});

/// Draws again whatever falls more than two deviations from the mean.
Node truncated_normal(const Shape& shape, double mean, double stddev, const Options& options = {},
                      const Site& site = {});

// For a shape [fan_out, fan_in, window...], both fans times the window's size. The variance is
// 2 / (fan_in + fan_out) for Xavier, 2 / fan_in for He, and 1 / fan_in for LeCun.
Node xavier_normal(const Shape& shape, const Options& options = {}, const Site& site = {});
Node xavier_uniform(const Shape& shape, const Options& options = {}, const Site& site = {});
Node he_normal(const Shape& shape, const Options& options = {}, const Site& site = {});
Node he_uniform(const Shape& shape, const Options& options = {}, const Site& site = {});
Node lecun_normal(const Shape& shape, const Options& options = {}, const Site& site = {});
Node lecun_uniform(const Shape& shape, const Options& options = {}, const Site& site = {});

}  // namespace hetu::init
