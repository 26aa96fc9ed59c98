// The norms that a back end may go without. All have "eps".
#pragma once

#include "graph/typed_graph.h"

namespace hetu {

/// As `kBatchNorm` and its gradient, with a row of statistics for each sample and a column for each of its "groups".
extern const Primitive kGroupNorm;
extern const Primitive kGroupNormGradient;

/// Over the last axis: (x, scale) to y and the mean square, which has extent 1 there.
extern const Primitive kRmsNorm;
extern const Primitive kRmsNormGradient;  ///< (gradient, x, scale, mean square) to the gradients of x and scale.

// Scales and biases are vectors.
Value batch_norm(Value x, Value scale, Value bias, double eps);
Value layer_norm(Value x, Value scale, Value bias, double eps);
Value group_norm(Value x, Value scale, Value bias, int64_t groups, double eps);
Value rms_norm(Value x, Value scale, double eps);

}  // namespace hetu
