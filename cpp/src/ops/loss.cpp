#include "hetu/ops/loss.h"

#include "primitives/along_axis.h"
#include "primitives/loss.h"
#include "primitives/primitives.h"

namespace hetu {
namespace {

Value without_last_axis(Value x) { return reshape(x, x.shape().slice(0, x.rank() - 1)); }

void require_samples(Value predictions) {
  require_shape(predictions.rank() >= 2, "{} needs an axis of samples before the classes", predictions);
}

/// The class of each sample, with extent 1 where `predictions` has the classes; -1 where it is `ignored`.
Value checked_classes(Value predictions, Value labels, std::optional<int64_t> ignored) {
  require_samples(predictions);
  const Shape shape = collapsed(predictions, -1);
  require_shape(may_match(labels.shape(), shape) || may_match(labels.shape(), shape.slice(0, shape.rank() - 1)),
                "the labels {} must hold one class for each row of {}", labels, predictions);
  return reshape(checked_indices(labels, predictions.shape().back(), ignored), shape);
}

void require_labels(Value predictions, Value labels) {
  require_shape(may_match(predictions.shape(), labels.shape()),
                "the predictions {} and the labels {} must have one shape", predictions, labels);
}

Value logit_loss(Value logits, Value labels) { return elementwise(Elementwise::BceLogit, {logits, labels}); }

Value cross_entropy(Value logits, Value labels) {
  return emit(kCrossEntropy, {logits, labels}, logits.shape().slice(0, logits.rank() - 1));
}

/// `of_rows` works along the last axis, and this along the node's.
template <class OfRows>
Value along_axis(const Lowering& op, const OfRows& of_rows) {
  require_shape(op[0].rank() > 0, "{} has no axis to normalise", op[0]);
  const int axis = axis_of(op[0], op.integer("axis"));
  const int last = op[0].rank() - 1;
  return swap_axes(of_rows(swap_axes(op[0], axis, last)), axis, last);
}

constexpr OperatorTraits kTakesLabels{.no_gradient = only(1), .precision = PrecisionClass::Full};

const Operator kSoftmaxOp{"softmax(x; axis: int = -1)", kNeedsRange, [](Lowering& op) {
  return along_axis(op, [](Value x) { return emit(kSoftmax, {x}, x.shape()); });
}};

const Operator kLogSoftmaxOp{"log_softmax(x; axis: int = -1)", kNeedsRange, [](Lowering& op) {
  return along_axis(op, [](Value x) { return log_softmax(x, MaskedRows::MinusInfinity); });
}};

const Operator kSoftmaxCrossEntropyOp{"softmaxcrossentropy(logits, labels)", kTakesLabels, [](Lowering& op) {
  require_labels(op[0], op[1]);
  require_samples(op[0]);
  return cross_entropy(op[0], op[1]);
}};

const Operator kBinaryCrossEntropyOp{"binarycrossentropy(probabilities, labels)", kTakesLabels, [](Lowering& op) {
  require_labels(op[0], op[1]);
  return from_logits(op[0], [&](Value logits) { return logit_loss(logits, op[1]); },
                     [&](Value p) { return elementwise(Elementwise::Bce, {p, op[1]}); });
}};

const Operator kBinaryLogitsOp{"binarycrossentropywithlogits(logits, labels)", kTakesLabels, [](Lowering& op) {
  require_labels(op[0], op[1]);
  return logit_loss(op[0], op[1]);
}};

const Operator kCrossEntropyOp{"crossentropy(probabilities, labels)", kTakesLabels, [](Lowering& op) {
  require_labels(op[0], op[1]);
  require_samples(op[0]);
  if (op[0].made_by(kSoftmax)) return cross_entropy(op[0].operand(0), op[1]);
  // A class with neither probability nor weight adds nothing, but a NaN still spreads.
  const Value logarithms =
      stable_log(op[0], MaskedRows::Zero, [&](Value p) { return log(select(p + op[1], p, fill_like(p, 1))); });
  const Value finite = select(op[1], logarithms, elementwise(Elementwise::Relu, {logarithms}));
  return without_last_axis(-sum_of_rows(op[1] * finite));
}};

constexpr OperatorTraits kTakesClasses{.exact = only(1), .no_gradient = only(1), .precision = PrecisionClass::Full};

const Operator kSparseSoftmaxCrossEntropyOp{"softmaxcrossentropy_sparse(logits, classes; ignored: int = -1)",
                                            kTakesClasses, [](Lowering& op) {
  const Value classes = checked_classes(op[0], op[1], op.integer("ignored"));
  return without_last_axis(sparse_cross_entropy(op[0], classes));
}};

const Operator kSparseCrossEntropyOp{"crossentropy_sparse(probabilities, classes; ignored: int = -1)", kTakesClasses,
                                     [](Lowering& op) {
  const Value classes = checked_classes(op[0], op[1], op.integer("ignored"));
  if (op[0].made_by(kSoftmax)) return without_last_axis(sparse_cross_entropy(op[0].operand(0), classes));
  const Value picked = unless_ignored(classes, gather_along(op[0], op[0].rank() - 1, classes), 1);
  return without_last_axis(0 - stable_log(picked, MaskedRows::Zero, [](Value p) { return log(p); }));
}};

const Operator kNllLossOp{"nll_loss(log_probabilities, classes; classes: int)", kTakesClasses, [](Lowering& op) {
  const Value classes = checked_classes(op[0], op[1], std::nullopt);
  require_shape(may_equal(op[0].shape().back(), op.integer("classes")), "{} must have {} classes along its last axis",
                op[0], op.integer("classes"));
  const Value picked = gather_along(op[0], op[0].rank() - 1, classes);
  return -mean_to(flattened(picked), {1});
}};

}  // namespace

Node softmax_op(const Node& x, const Site& site) { return apply(kSoftmaxOp, {x}, {}, site); }
Node log_softmax_op(const Node& x, const Site& site) { return apply(kLogSoftmaxOp, {x}, {}, site); }

Node softmaxcrossentropy_op(const Node& logits, const Node& labels, const Site& site) {
  return apply(kSoftmaxCrossEntropyOp, {logits, labels}, {}, site);
}

Node binarycrossentropy_op(const Node& probabilities, const Node& labels, const Site& site) {
  return apply(kBinaryCrossEntropyOp, {probabilities, labels}, {}, site);
}

Node binarycrossentropywithlogits_op(const Node& logits, const Node& labels, const Site& site) {
  return apply(kBinaryLogitsOp, {logits, labels}, {}, site);
}

Node crossentropy_op(const Node& probabilities, const Node& labels, const Site& site) {
  return apply(kCrossEntropyOp, {probabilities, labels}, {}, site);
}

Node softmaxcrossentropy_sparse_op(const Node& logits, const Node& classes, int64_t ignored, const Site& site) {
  return apply(kSparseSoftmaxCrossEntropyOp, {logits, classes}, {{"ignored", ignored}}, site);
}

Node crossentropy_sparse_op(const Node& probabilities, const Node& classes, int64_t ignored, const Site& site) {
  return apply(kSparseCrossEntropyOp, {probabilities, classes}, {{"ignored", ignored}}, site);
}

Node nll_loss_op(const Node& log_probabilities, const Node& classes, int64_t class_count, const Site& site) {
  return apply(kNllLossOp, {log_probabilities, classes}, {{"classes", class_count}}, site);
}

}  // namespace hetu
