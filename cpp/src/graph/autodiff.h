// Reverse-mode differentiation of typed primitives.
#pragma once

#include "graph/typed_graph.h"

namespace hetu {

/// Adds up the gradients that reach one value.
using GradientSum = Value (*)(const Values& terms);

/// Emits the gradients of `outputs`, weighted by `seeds`, for each of `targets`: zeros where none arrives.
Values backpropagate(const Values& outputs, const Values& seeds, const Values& targets, GradientSum sum);

/// `value`, whose gradient goes to `surrogate` instead. That has the same type, and is never computed for its own sake.
Value with_gradient_of(Value value, Value surrogate);
extern const Primitive kSurrogate;

/// `x`, on a path that goes around `target`, an identity. Its gradient stops if that of `target` does. If it `reports`,
/// it is also part of the result for `target`, but does not flow on from there.
Value bypass(Value x, Value target, bool reports);

}  // namespace hetu
