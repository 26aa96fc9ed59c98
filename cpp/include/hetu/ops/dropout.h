// Dropout. Survivors are divided by `keep_prob`; in inference nothing is dropped.
#pragma once

#include "hetu/graph/node.h"

namespace hetu {

Node dropout_op(const Node& x, double keep_prob, const Site& site = {});

/// Drops whole channels of each image.
Node dropout2d_op(const Node& x, double keep_prob, const Site& site = {});

/// Applies the mask that `forward`, either of the above, draws in the same run.
Node dropout_gradient_op(const Node& gradient, double keep_prob, const Node& forward, const Site& site = {});

inline Node dropout2d_gradient_op(const Node& gradient, double keep_prob, const Node& forward, const Site& site = {}) {
  return dropout_gradient_op(gradient, keep_prob, forward, site);
}

}  // namespace hetu
