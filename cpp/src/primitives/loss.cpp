#include "primitives/loss.h"

#include <cmath>

#include "primitives/along_axis.h"
#include "primitives/primitives.h"

namespace hetu {
namespace {

AxisLabels labels_of_softmax(const Instruction& instruction) {
  return leading_axes(instruction, instruction.inputs.back().rank() - 1);
}

Values gradient_of_softmax(const Backward& op) {
  return Values{emit(kSoftmaxGradient, {op.gradient, op.output}, op.output.shape())};
}

Values gradient_of_cross_entropy(const Backward& op) {
  return Values{emit(kCrossEntropyGradient, {op.gradient, op[0], op[1]}, op[0].shape())};
}

}  // namespace

const Primitive kSoftmax{"softmax",    PrimitiveKind::Kernel, gradient_of_softmax, labels_of_softmax,
                         kMemoryBound, PrecisionClass::Full,  kOutOfPlace};

const Primitive kCrossEntropy{"cross_entropy",   PrimitiveKind::Kernel, gradient_of_cross_entropy,
                              labels_of_softmax, kMemoryBound,          PrecisionClass::Full,
                              kOutOfPlace};

Value sum_of_rows(Value x) { return sum_to(x, collapsed(x, -1)); }

namespace {

Values decomposed_softmax_gradient(const Values& inputs, const Attributes& /*attributes*/) {
  return {(inputs[0] - sum_of_rows(inputs[0] * inputs[1])) * inputs[1]};
}

Values decomposed_cross_entropy_gradient(const Values& inputs, const Attributes& /*attributes*/) {
  const Value probabilities = emit(kSoftmax, {inputs[1]}, inputs[1].shape());
  const Value gradient = gate(sum_of_rows(probabilities), reshape(inputs[0], collapsed(inputs[1], -1)));
  return {(probabilities * sum_of_rows(inputs[2]) - inputs[2]) * gradient};
}

}  // namespace

Value unless_ignored(Value classes, Value x, double otherwise) {
  return select(cast(classes, x.dtype()) + 1, x, fill_like(x, otherwise));
}

namespace {

Value softmax_terms(const Values& inputs) {
  const TensorType term{inputs[0].dtype(), collapsed(inputs[0], -1)};
  return inputs[0].graph().emit(kSoftmaxTerms, inputs, std::vector(inputs.size() + 1, term));
}

/// `x`, and `otherwise` for the rows that are all -inf.
Value unless_masked(Value log_total, Value x, double otherwise) {
  return select(equal(log_total, fill_like(log_total, -HUGE_VAL)), fill_like(x, otherwise), x);
}

// Elementwise throughout, so it becomes one pass over the logits, and the one-hot matrix never reaches memory.
Values softmax_terms_gradient(const Backward& op) {
  const Value x = op[0];
  const Value dx = exp(x - stop_gradient(op.output.sibling(1)) - unless_masked(op.output, op.output, 0)) * op.gradient;
  if (op.inputs.size() == 1 || !op.gradients[2]) return {dx};
  const DType exact = x.shape().back() > 1 << 24 ? DType::Float64 : x.dtype();
  const Value is_class = equal(iota(x.graph(), x.shape().back(), exact), cast(op[1], exact));
  // An ignored row may hold anything, and zero times its NaN is no zero.
  return {unless_ignored(op[1], dx + cast(is_class, x.dtype()) * op.gradients[2], 0)};
}

}  // namespace

Value log_softmax(Value x, MaskedRows masked_rows) {
  const Value log_total = softmax_terms({x});
  const Value logarithms = x - stop_gradient(log_total.sibling(1)) - log_total;
  return unless_masked(log_total, logarithms, masked_rows == MaskedRows::Zero ? 0 : -HUGE_VAL);
}

// 1 - p cancels only for the one class that may have most of a row, where it is the sum of the others.
Value softmax_log_odds(Value softmax) {
  const Value logarithms = log_softmax(softmax.operand(0), MaskedRows::MinusInfinity);
  const Value leads = less(fill_like(softmax, 0.75), softmax);
  const Value others = softmax_terms({select(leads, fill_like(softmax, -HUGE_VAL), logarithms)});
  const Value log_complement = log(1 - select(leads, fill_like(softmax, 0), softmax));
  return logarithms - select(leads, others + stop_gradient(others.sibling(1)), log_complement);
}

Value sparse_cross_entropy(Value x, Value classes) {
  const Value log_total = softmax_terms({x, classes});
  return unless_ignored(classes, unless_masked(log_total, log_total - log_total.sibling(2), 0), 0);
}

const Primitive kSoftmaxGradient{
    "softmax_gradient", PrimitiveKind::Kernel, kNoGradientRule, labels_of_softmax,
    kMemoryBound,       PrecisionClass::Full,  kOutOfPlace,     {.decompose = decomposed_softmax_gradient}};
const Primitive kCrossEntropyGradient{"cross_entropy_gradient",
                                      PrimitiveKind::Kernel,
                                      kNoGradientRule,
                                      labels_of_softmax,
                                      kMemoryBound,
                                      PrecisionClass::Full,
                                      kOutOfPlace,
                                      {.decompose = decomposed_cross_entropy_gradient}};
const Primitive kSoftmaxTerms{"softmax_terms",   PrimitiveKind::Kernel, softmax_terms_gradient,
                              labels_of_softmax, kMemoryBound,          PrecisionClass::Full,
                              kOutOfPlace};

}  // namespace hetu
