// Reverse-mode differentiation of typed primitives.
#pragma once

#include "graph/typed_graph.h"

namespace hetu {

/// Adds up the gradients that reach one value.
using GradientSum = Value (*)(const Values& terms);

/// Emits the gradients of `outputs`, weighted by `seeds`, for each of `targets`: zeros where none arrives.
Values backpropagate(const Values& outputs, const Values& seeds, const Values& targets, GradientSum sum);

}  // namespace hetu
