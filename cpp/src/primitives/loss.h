#pragma once

#include "graph/typed_graph.h"

namespace hetu {

/// The terms of log softmax(x) = (x - shift) - log_total over the last axis, each with extent 1 there:
/// (x) to (log_total, shift), or (x, int64 classes) to those and x[class] - shift, which is 0 for the class -1.
///
/// The shift is the row's maximum, and counts as a constant. Both are 0 for a row that is all -inf.
extern const Primitive kSoftmaxTerms;

Value sum_of_rows(Value x);

/// `x` for the samples that count, and `otherwise` for those that are ignored.
Value unless_ignored(Value classes, Value x, double otherwise);

}  // namespace hetu
