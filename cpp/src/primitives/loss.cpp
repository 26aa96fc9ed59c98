#include "primitives/loss.h"

#include <cmath>

#include "primitives/along_axis.h"
#include "primitives/primitives.h"

namespace hetu {
namespace {

AxisLabels labels_of_softmax(const Instruction& instruction) {
  return leading_axes(instruction, instruction.inputs.back().rank() - 1);
}

bool is_on_cpu(const Instruction& instruction, size_t /*input*/) { return instruction.origin.device.is_cpu(); }
bool is_logits(const Instruction& /*instruction*/, size_t input) { return input == 0; }
bool is_gradient_or_result(const Instruction& /*instruction*/, size_t input) { return input < 2; }

Values gradient_of_softmax(const Backward& op) {
  return Values{emit(kSoftmaxGradient, {op.gradient, op.output}, op.output.shape())};
}

Values gradient_of_cross_entropy(const Backward& op) {
  return Values{emit(kCrossEntropyGradient, {op.gradient, op[0], op[1]}, op[0].shape())};
}

}  // namespace

const Primitive kSoftmax{"softmax",         PrimitiveKind::Kernel, gradient_of_softmax,
                         labels_of_softmax, kMemoryBound,          PrecisionClass::Full,
                         is_on_cpu};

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

Value is_class(Value x, Value classes) {
  const DType exact = x.shape().back() > 1 << 24 ? DType::Float64 : x.dtype();
  return cast(equal(iota(x.graph(), x.shape().back(), exact), cast(classes, exact)), x.dtype());
}

// Sums and a maximum, which workers that each have some of the classes can share.
Values decomposed_softmax_terms(const Values& inputs, const Attributes& /*attributes*/) {
  const Value x = inputs[0];
  const Value largest = max_to(x, collapsed(x, -1));
  const Value shift = unless_masked(largest, largest, 0);
  Values terms{log(sum_of_rows(exp(x - shift))), shift};
  if (inputs.size() == 1) return terms;
  terms.push_back(sum_of_rows(select(is_class(x, inputs[1]), x - shift, fill_like(x, 0))));
  return terms;
}

Values softmax_terms_gradient(const Backward& op) {
  Values inputs{op[0], op.output, stop_gradient(op.output.sibling(1)), op.gradient};
  if (op.inputs.size() == 2 && op.gradients[2]) inputs.insert(inputs.end(), {op[1], op.gradients[2]});
  return {emit(kSoftmaxTermsGradient, std::move(inputs), op[0].shape())};
}

// Elementwise throughout, so it becomes one pass over the logits, and the one-hot matrix never reaches memory.
Values decomposed_softmax_terms_gradient(const Values& inputs, const Attributes& /*attributes*/) {
  const Value x = inputs[0];
  const Value dx = exp(x - inputs[2] - unless_masked(inputs[1], inputs[1], 0)) * inputs[3];
  if (inputs.size() == 4) return {dx};
  const Value classes = inputs[4];
  // An ignored row may hold anything, and zero times its NaN is no zero.
  return {unless_ignored(classes, dx + is_class(x, classes) * inputs[5], 0)};
}

Values log_softmax_from_terms(Value x, double of_masked_rows) {
  const Value log_total = softmax_terms({x});
  return {unless_masked(log_total, x - stop_gradient(log_total.sibling(1)) - log_total, of_masked_rows), log_total};
}

Values decomposed_log_softmax(const Values& inputs, const Attributes& /*attributes*/) {
  return log_softmax_from_terms(inputs[0], -HUGE_VAL);
}

Values gradient_of_log_softmax(const Backward& op) {
  return {emit(kLogSoftmaxGradient, {op.gradient, op.output, stop_gradient(op.output.sibling(1))}, op[0].shape())};
}

Values decomposed_log_softmax_gradient(const Values& inputs, const Attributes& /*attributes*/) {
  return {unless_masked(inputs[2], inputs[0] - exp(inputs[1]) * sum_of_rows(inputs[0]), 0)};
}

}  // namespace

Value log_softmax(Value x, MaskedRows masked_rows) {
  if (masked_rows == MaskedRows::Zero) return log_softmax_from_terms(x, 0).front();
  return x.graph().emit(kLogSoftmax, {x}, {x.type(), {x.dtype(), collapsed(x, -1)}});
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
    kMemoryBound,       PrecisionClass::Full,  is_on_cpu,       {.decompose = decomposed_softmax_gradient}};
const Primitive kCrossEntropyGradient{"cross_entropy_gradient",
                                      PrimitiveKind::Kernel,
                                      kNoGradientRule,
                                      labels_of_softmax,
                                      kMemoryBound,
                                      PrecisionClass::Full,
                                      kOutOfPlace,
                                      {.decompose = decomposed_cross_entropy_gradient}};
const Primitive kSoftmaxTerms{"softmax_terms",
                              PrimitiveKind::Kernel,
                              softmax_terms_gradient,
                              labels_of_softmax,
                              kMemoryBound,
                              PrecisionClass::Full,
                              kOutOfPlace,
                              {.decompose = decomposed_softmax_terms}};
const Primitive kSoftmaxTermsGradient{"softmax_terms_gradient",
                                      PrimitiveKind::Kernel,
                                      kNoGradientRule,
                                      labels_of_softmax,
                                      kMemoryBound,
                                      PrecisionClass::Follows,
                                      is_logits,
                                      {.decompose = decomposed_softmax_terms_gradient}};
const Primitive kLogSoftmax{"log_softmax",
                            PrimitiveKind::Kernel,
                            gradient_of_log_softmax,
                            labels_of_softmax,
                            kMemoryBound,
                            PrecisionClass::Full,
                            is_logits,
                            {.decompose = decomposed_log_softmax}};
const Primitive kLogSoftmaxGradient{"log_softmax_gradient", PrimitiveKind::Kernel,
                                    kNoGradientRule,        labels_of_softmax,
                                    kMemoryBound,           PrecisionClass::Full,
                                    is_gradient_or_result,  {.decompose = decomposed_log_softmax_gradient}};

}  // namespace hetu
