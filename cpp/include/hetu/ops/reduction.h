// Reductions. Negative axes count from the end, and a result with no axis left has shape [1].
#pragma once

#include "hetu/graph/node.h"

namespace hetu {

/// Which reduced axes stay, with extent 1: all, none, or one flag for each.
struct KeepDims {
  KeepDims(bool all = false) : all(all) {}
  KeepDims(std::vector<bool> each) : each(std::move(each)) {}

  bool all = false;
  std::optional<std::vector<bool>> each;
};

Node reduce_sum_op(const Node& x, const Shape& axes, const KeepDims& keepdims = {}, const Site& site = {});
Node reduce_mean_op(const Node& x, const Shape& axes, const KeepDims& keepdims = {}, const Site& site = {});

/// NaN wins, and the largest of nothing is -inf. Equal winners share the gradient equally.
Node reduce_max_op(const Node& x, const Shape& axes, const KeepDims& keepdims = {}, const Site& site = {});
Node reduce_min_op(const Node& x, const Shape& axes, const KeepDims& keepdims = {}, const Site& site = {});

/// The product. Its gradient is exact with zeros.
Node reduce_mul_op(const Node& x, const Shape& axes, const KeepDims& keepdims = {}, const Site& site = {});

/// The p-norm, for any positive `p` up to infinity. The gradient of a norm of zero is zero.
Node norm_op(const Node& x, const Shape& axes, double p = 2, const KeepDims& keepdims = true, const Site& site = {});

/// The int32 place of the first NaN, or else of the first of the winners.
Node argmax_op(const Node& x, int64_t axis = 0, const Site& site = {});
Node argmin_op(const Node& x, int64_t axis = 0, const Site& site = {});

/// Sums over every axis but the channels, axis 1.
Node conv2d_reducesum_op(const Node& x, const Site& site = {});

inline Node reducesumaxiszero_op(const Node& x, const Site& site = {}) { return reduce_sum_op(x, {0}, false, site); }

}  // namespace hetu
