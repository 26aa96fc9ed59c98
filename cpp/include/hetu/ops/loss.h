// Softmax and the cross-entropies. Labels get no gradient, and only `nll_loss_op` takes a mean.
// A row of logits that is all -inf has no loss and no gradient.
#pragma once

#include "hetu/graph/node.h"

namespace hetu {

/// Over the last axis. A row that is all -inf gives zeros.
Node softmax_op(const Node& x, const Site& site = {});
Node log_softmax_op(const Node& x, const Site& site = {});

/// -sum(labels * log(softmax(logits))) over the last axis.
Node softmaxcrossentropy_op(const Node& logits, const Node& labels, const Site& site = {});

/// For each element. Those that come from a sigmoid or a softmax are computed from their logits, however they were
/// moved, joined or chosen. For any other, the logarithm of exactly 0 counts as -100.
Node binarycrossentropy_op(const Node& probabilities, const Node& labels, const Site& site = {});
Node binarycrossentropywithlogits_op(const Node& logits, const Node& labels, const Site& site = {});

/// -sum(labels * log(probabilities)) over the last axis. Those of a softmax are computed from its logits.
Node crossentropy_op(const Node& probabilities, const Node& labels, const Site& site = {});

/// For one class a row. A row whose class is `ignored` has no loss, and any other class out of range refuses the run.
Node softmaxcrossentropy_sparse_op(const Node& logits, const Node& classes, int64_t ignored = -1,
                                   const Site& site = {});
Node crossentropy_sparse_op(const Node& probabilities, const Node& classes, int64_t ignored = -1,
                            const Site& site = {});

/// Minus the mean, over the rows, of each one's entry for its class. It has shape [1].
Node nll_loss_op(const Node& log_probabilities, const Node& classes, int64_t class_count, const Site& site = {});

}  // namespace hetu
