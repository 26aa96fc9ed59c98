// Batch and group norm in simpler primitives: one reduction and one map, forward and backward alike. The attribute
// "groups" tells the two apart.
#pragma once

#include "graph/typed_graph.h"

namespace hetu {

Values spell_out_channel_norm(const Values& inputs, const Attributes& attributes);
Values spell_out_channel_norm_gradient(const Values& inputs, const Attributes& attributes);

/// `dx` plus what reaches x by way of the norm's mean and variance, as it does in a second derivative.
Value add_gradients_of_statistics(Value dx, const Backward& norm);

}  // namespace hetu
