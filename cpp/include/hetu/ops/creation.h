// Tensors made from a shape: constant, or drawn anew in each run of either mode. None has a gradient.
#pragma once

#include <utility>

#include "hetu/core/scalar.h"
#include "hetu/graph/node.h"

namespace hetu {

Node full_op(const Shape& shape, const Scalar& value, DType dtype = DType::Float32, const Site& site = {});
Node full_like_op(const Node& like, const Scalar& value, const Site& site = {});

/// The product of the extents of `axes`, by default of all, as int64 of shape [1].
Node tensor_size_op(const Node& x, const std::optional<Shape>& axes = {}, const Site& site = {});

/// Float32 from `low` up to, but not including, `high`.
Node uniform_sample_op(const Shape& shape, double low = 0, double high = 1, const Site& site = {});
Node normal_sample_op(const Shape& shape, double mean = 0, double stddev = 1, const Site& site = {});

inline constexpr int64_t kDefaultGraphSeed = 87654321;

/// The pair of seeds, each below 2^31, for a generator of the user's: one from `set_random_seed` and one from
/// `op_seed`. A new node's id stands in for a missing `op_seed`, and `kDefaultGraphSeed` for the other. With neither,
/// there is no pair.
std::optional<std::pair<int64_t, int64_t>> get_seed(std::optional<int64_t> op_seed);

}  // namespace hetu
