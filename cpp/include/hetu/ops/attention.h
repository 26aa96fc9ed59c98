// Attention and rotary positions, on (batch, heads, length, width).
#pragma once

#include "hetu/ops/elementwise.h"

namespace hetu {

/// softmax(q k^T * scale + mask) v, without ever holding the scores. A query that sees no key gives zeros.
///
/// `k` and `v` may have fewer heads than `q`: each then serves that many consecutive ones. `mask`, if defined,
/// broadcasts to (batch, heads, queries, keys): floats are added, and of bools true shows a key. With `causal` the last
/// query sees all keys, and each earlier query one fewer. The default `scale` is 1 / sqrt(width). In training, each
/// weight is kept with the probability `keep_prob`.
Node attention_op(const Node& q, const Node& k, const Node& v, const Node& mask = {}, bool causal = false,
                  std::optional<double> scale = {}, double keep_prob = 1, const Site& site = {});

/// Turns pair i of each vector of `x`, (..., length, width), by the angle (position + offset) * base^(-2i / width).
///
/// `positions` is (length) or (batch, length), and by default counts from 0. `offset` is a number, or a node with one
/// element or one for each sample. Pair i is the elements i and i + width / 2, or if `interleaved` 2i and 2i + 1.
Node rotary_op(const Node& x, const Node& positions = {}, const Operand& offset = 0.0, double base = 10000,
               bool interleaved = false, const Site& site = {});

}  // namespace hetu
