// The primitives of attention. Their operands are (batch, heads, length, width) and not empty, and share one dtype,
// which on a GPU may be of half width.
//
// The inputs of each begin with q, k and v. Then comes the mask if "masked", of rank 4 and with extent 1 where it
// repeats. Then, if "keep_prob" is below 1, come the inputs of the `kRandomUniform` of that "number" whose draws decide
// which weights stay: a row of them for each query, padded to a multiple of 4. "scale" multiplies the products of q and
// k. If "causal", query i sees the keys up to i + keys - queries.
#pragma once

#include "graph/typed_graph.h"

namespace hetu {

/// To the output and the statistics (batch, heads, queries, 2), which are never of half width: a shift and a total
/// for each query. Its weights are exp(score - shift) / total, or zeros if the total is 0. One log-sum-exp would lose
/// the total where a mask makes all scores huge.
extern const Primitive kAttention;

/// Both take the inputs of a `kAttention`, its outputs, and the gradient of the first.
extern const Primitive kAttentionGradient;  ///< To the gradients of q, k and v.
extern const Primitive kAttentionMaskGradient;

/// Without dropout. `mask` may be none.
Value attention(Value q, Value k, Value v, Value mask, double scale);

/// The gradient of q, given that of the `output` of a `kAttention`. Those of k and v are its siblings.
Value attention_gradient(Value output, Value gradient);

}  // namespace hetu
