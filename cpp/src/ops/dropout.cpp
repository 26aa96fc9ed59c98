#include "hetu/ops/dropout.h"

#include "primitives/primitives.h"

namespace hetu {
namespace {

/// The mask is its second output.
Value dropout(Lowering& op, const Shape& mask_shape) {
  const double keep_prob = op.number("keep_prob");
  if (!op.context.training || op.flag("eval") || keep_prob == 1) {
    op.more_outputs = {fill(op.graph, {DType::Float32, mask_shape}, 1)};
    return op[0];
  }
  const Value draws = random_uniform(op, mask_shape);
  op.more_outputs = {less(draws, fill_like(draws, keep_prob))};
  return masked(op[0], op.more_outputs.front(), keep_prob);
}

const Operator kDropoutOp{"dropout(x; keep_prob: float > 0 <= 1, eval: bool = 0)", {.random = true}, [](Lowering& op) {
  return dropout(op, op[0].shape());
}};

const Operator kDropout2dOp{
    "dropout2d(x; keep_prob: float > 0 <= 1, eval: bool = 0)", {.random = true}, [](Lowering& op) {
  require_shape(op[0].rank() >= 3, "{} must have the axes batch and channels, then those of a plane", op[0]);
  return dropout(op, op[0].shape().slice(0, 2).followed_by(Shape::filled(op[0].rank() - 2, 1)));
}};

void require_dropout(NodeData& node) {
  const NodeData& forward = node.inputs[1].data();
  require_value(&forward.op == &kDropoutOp || &forward.op == &kDropout2dOp, "{} is no dropout", forward);
}

const Operator kDropoutGradientOp{
    "dropout_gradient(gradient, forward; keep_prob: float > 0 <= 1)",
    {.exact = only(1), .no_gradient = only(1), .reads_other_outputs = true, .prepare = require_dropout},
    [](Lowering& op) {
  require_shape(may_match(op[0].shape(), op[1].shape()), "the gradient {} must have the shape of the output {}", op[0],
                op[1]);
  const bool drops = op.context.training && !op.node.inputs[1].data().attributes.flag("eval");
  return drops ? masked(op[0], op.outputs_of(1)[1], op.number("keep_prob")) : op[0];
}};

}  // namespace

Node dropout_op(const Node& x, double keep_prob, const Site& site) {
  return apply(kDropoutOp, {x}, {{"keep_prob", keep_prob}}, site);
}

Node dropout2d_op(const Node& x, double keep_prob, const Site& site) {
  return apply(kDropout2dOp, {x}, {{"keep_prob", keep_prob}}, site);
}

Node dropout_gradient_op(const Node& gradient, double keep_prob, const Node& forward, const Site& site) {
  return apply(kDropoutGradientOp, {gradient, forward}, {{"keep_prob", keep_prob}}, site);
}

}  // namespace hetu
