// The primitives of attention. Their operands are (batch, heads, length, width) and not empty, and share one dtype,
// which on a GPU may be in half precision. The mask then stays float32, but its gradient is in half precision.
//
// The inputs of each begin with q, k and v. Then comes the mask if "masked", of rank 4 and with extent 1 where it
// repeats. Then, if "keep_prob" is below 1, come the inputs of the `kRandomUniform` of that "number" which has a draw
// for each weight. "scale" multiplies the products of q and k. If "causal", query i sees keys up to i + keys - queries.
#pragma once

#include "graph/typed_graph.h"

namespace hetu {

/// To the output and the statistics (batch, heads, queries, 2), which are never in half precision: a shift and a total
/// for each query. Its weights are exp(score - shift) / total, or zeros if the total is 0. One log-sum-exp would lose
/// the total where a mask makes all scores huge.
extern const Primitive kAttention;

/// Both take the inputs of a `kAttention`, its outputs, and the gradient of the first.
extern const Primitive kAttentionGradient;  ///< To the gradients of q, k and v.
extern const Primitive kAttentionMaskGradient;

/// As a causal `kAttention` of float32, whose samples also see some of a cache. It takes (q, k, v, cached keys, cached
/// values, starts, lengths). The caches are (1, key heads, slots, width), and sample b's earlier keys are `lengths[b]`
/// slots from `starts[b]` on. With a "window", a query sees only that many keys, its own among them.
extern const Primitive kCachedAttention;
Value cached_attention(const Values& inputs, double scale, int64_t window);

/// The position of the mask among the inputs.
inline constexpr size_t kAttentionMask = 3;

Shape scores_shape(Value q, Value k);

struct AttentionOptions {
  Value mask;
  double scale = 1;
  bool causal = false;
  double keep_prob = 1;
  Value draws;  ///< With dropout, a `kRandomUniform` of any shape. It only names the sequence.
};

/// Unlike the primitive, it takes empty operands.
Value attention(Value q, Value k, Value v, const AttentionOptions& options);

/// The gradient of q, given that of the `output` of a `kAttention`. Those of k and v are its siblings.
Value attention_gradient(Value output, Value gradient);

}  // namespace hetu
