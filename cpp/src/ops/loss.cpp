#include "hetu/ops/loss.h"

#include "ops/primitives.h"

namespace hetu {

const Primitive kSoftmax{"softmax", PrimitiveKind::Kernel, [](const Backward& op) {
  return Values{emit(kSoftmaxGradient, {op.gradient, op.output}, op.output.shape())};
}};

const Primitive kCrossEntropy{"cross_entropy", PrimitiveKind::Kernel, [](const Backward& op) {
  return Values{emit(kCrossEntropyGradient, {op.gradient, op[0], op[1]}, op[0].shape())};
}};

const Primitive kSoftmaxGradient{"softmax_gradient"};
const Primitive kCrossEntropyGradient{"cross_entropy_gradient"};

namespace {

void require_labels(Value predictions, Value labels) {
  require_shape(predictions.shape() == labels.shape(), "the predictions {} and the labels {} must have one shape",
                predictions, labels);
}

/// The argument of the sigmoid that made `probabilities`, if one did.
Value logit_of(Value probabilities) {
  Value source = probabilities;
  while (source.made_by(kReshape) || (source.made_by(kCopy) && is_floating(source.operand(0).dtype()))) {
    source = source.operand(0);
  }
  if (!source.made_by(primitive_of(Elementwise::Sigmoid))) return {};
  return cast(reshape(source.operand(0), probabilities.shape()), probabilities.dtype());
}

const Operator kSoftmaxOp{"softmax", [](Lowering& op) {
  require_shape(op[0].rank() > 0, "{} has no axis to normalise", op[0]);
  return emit(kSoftmax, {op[0]}, op[0].shape());
}};

const Operator kCrossEntropyOp{"softmaxcrossentropy", {.no_gradient = only(1)}, [](Lowering& op) {
  require_labels(op[0], op[1]);
  require_shape(op[0].rank() >= 2, "the logits {} need an axis of samples before the classes", op[0]);
  return emit(kCrossEntropy, op.inputs(), op[0].shape().slice(0, op[0].rank() - 1));
}};

const Operator kBinaryCrossEntropyOp{"binarycrossentropy", {.no_gradient = only(1)}, [](Lowering& op) {
  require_labels(op[0], op[1]);
  const Value logit = logit_of(op[0]);
  return logit ? elementwise(Elementwise::BceLogit, {logit, op[1]}) : elementwise(Elementwise::Bce, op.inputs());
}};

}  // namespace

Node softmax_op(const Node& x, const Site& site) { return apply(kSoftmaxOp, {x}, {}, site); }

Node softmaxcrossentropy_op(const Node& logits, const Node& labels, const Site& site) {
  return apply(kCrossEntropyOp, {logits, labels}, {}, site);
}

Node binarycrossentropy_op(const Node& probabilities, const Node& labels, const Site& site) {
  return apply(kBinaryCrossEntropyOp, {probabilities, labels}, {}, site);
}

}  // namespace hetu
