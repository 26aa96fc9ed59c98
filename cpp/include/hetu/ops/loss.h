// Softmax and the cross-entropies. Labels get no gradient, and no loss takes a mean.
#pragma once

#include "hetu/graph/node.h"

namespace hetu {

/// Over the last axis. A row that is all -inf gives zeros.
Node softmax_op(const Node& x, const Site& site = {});

/// -sum(labels * log(softmax(logits))) over the last axis.
Node softmaxcrossentropy_op(const Node& logits, const Node& labels, const Site& site = {});

/// For each element. If `probabilities` is a sigmoid, it is computed from the logit.
Node binarycrossentropy_op(const Node& probabilities, const Node& labels, const Site& site = {});

}  // namespace hetu
