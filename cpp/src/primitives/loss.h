#pragma once

#include <functional>

#include "graph/typed_graph.h"

namespace hetu {

/// The terms of log softmax(x) = (x - shift) - log_total over the last axis, each with extent 1 there:
/// (x) to (log_total, shift), or (x, int64 classes) to those and x[class] - shift, which is 0 for the class -1.
///
/// The shift is the row's maximum, and counts as a constant. A row that is all -inf has the shift 0 and the log_total
/// -inf.
extern const Primitive kSoftmaxTerms;

/// (x, log_total, shift, the gradient of log_total), and perhaps (classes, the gradient of their term), to that of x.
extern const Primitive kSoftmaxTermsGradient;

extern const Primitive kLogSoftmax;          ///< (x) to y and log_total. A row that is all -inf stays so.
extern const Primitive kLogSoftmaxGradient;  ///< (gradient, y, log_total)

/// The logarithm of the softmax of a row that is all -inf, which has no gradient.
enum class MaskedRows : uint8_t {
  MinusInfinity,
  Zero,  ///< So that the row has no loss.
};

/// Over the last axis.
Value log_softmax(Value x, MaskedRows masked_rows);

/// log(p / (1 - p)) for the result p of a `kSoftmax`, from its operand.
Value softmax_log_odds(Value softmax);

/// -log softmax(x)[class], shaped as the checked `classes`. It is 0 for the class -1, and for a row that is all -inf.
Value sparse_cross_entropy(Value x, Value classes);

Value sum_of_rows(Value x);

/// `x` for the samples that count, and `otherwise` for those that are ignored.
Value unless_ignored(Value classes, Value x, double otherwise);

// probabilities.cpp. These find a sigmoid, 1 minus one, or a softmax, however its elements were moved, joined or
// chosen.
using OfValue = std::function<Value(Value)>;

/// `of_logits` of log(p / (1 - p)) for the elements that come from those, and `otherwise` of the probabilities for the
/// rest. Both treat each element alone.
Value from_logits(Value probabilities, const OfValue& of_logits, const OfValue& otherwise);

/// The logarithm, from the logits of a sigmoid or a softmax, and by `otherwise` for the rest.
Value stable_log(Value probabilities, MaskedRows masked_rows, const OfValue& otherwise);

}  // namespace hetu
