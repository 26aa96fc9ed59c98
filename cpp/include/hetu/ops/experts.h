// What a mixture of experts routes its tokens with: sorting, counting, and the moves to and from the experts.
#pragma once

#include "hetu/core/scalar.h"
#include "hetu/graph/node.h"

namespace hetu {

/// The int64 indices that sort `x` along `axis`. Equal elements keep their order, and NaN is the largest.
Node argsort_op(const Node& x, int64_t axis = 1, bool descending = false, const Site& site = {});

/// The first `k` of a descending `argsort_op` along the last axis.
Node topk_idx_op(const Node& x, int64_t k, const Site& site = {});

/// The elements of `x` at `indices` along the last axis.
Node topk_val_op(const Node& x, const Node& indices, const Site& site = {});

/// `bias`, plus the sum of the elements along `axis` up to and including each.
Node cumsum_with_bias_op(const Node& x, const Scalar& bias = -1, int64_t axis = 0, const Site& site = {});

/// Sends the tokens [tokens, width] to [experts * capacity, width], which is zero where none arrives. For each choice,
/// `indices` has each token's expert and `locations` its place in that expert's queue. Past `capacity` it is dropped.
Node layout_transform_op(const Node& tokens, const std::vector<Node>& indices, const std::vector<Node>& locations,
                         int64_t capacity, int64_t experts, const Site& site = {});

/// Brings the experts' outputs back: for each token, the sum of its rows times its `gates`. A dropped choice adds zero.
Node reverse_layout_transform_op(const Node& outputs, const std::vector<Node>& indices,
                                 const std::vector<Node>& locations, const std::vector<Node>& gates, int64_t capacity,
                                 int64_t experts, const Site& site = {});

}  // namespace hetu
