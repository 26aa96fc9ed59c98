#include "hetu/ops/normalization.h"

#include "hetu/ops/image.h"
#include "ops/variable.h"
#include "primitives/distributed/replicas.h"
#include "primitives/normalization.h"
#include "primitives/primitives.h"
#include "primitives/window.h"

namespace hetu {
namespace {

Value per_channel(Value parameter, Value x) {
  const Value checked = along_channels(parameter, x);
  return reshape(checked, {checked.size(1)});
}

/// The node of the gradients follows the norm's own, which is its last input.
bool norm_trains(const Lowering& op) {
  const NodeData& forward = op.has("eval") ? op.node : op.node.inputs.back().data();
  return op.context.training && !forward.attributes.flag("eval");
}

// An empty batch has no statistics of its own, even in training.
bool uses_batch_statistics(const Lowering& op, Value x) { return norm_trains(op) && x.count() > 0; }

bool synchronises(const Lowering& op) {
  const Replicas* replicas = op.context.replicas;
  return norm_trains(op) && replicas != nullptr && replicas->sync_batch_norm && replicas->count > 1;
}

/// Over the batches of all replicas, which may differ in size: y, the mean and the variance.
Values synchronised_batch_norm(const Replicas& replicas, Value x, Value scale, Value bias, double eps,
                               bool biased = true) {
  const Shape channels = along_channels(scale, x).shape();
  // What stands in for the batch of a replica that has none must not count.
  const double counts = replicas.batch_share == 0 ? 0 : 1;
  const auto total = [&](Value terms) {
    const Value own = sum_to(terms, channels);
    return replica_sum(replicas.batch_share ? own * counts : own);
  };
  const auto own_count = static_cast<double>(x.shape()[0] * x.shape().slice(2).elements());
  const Value count = replica_sum(fill(x.graph(), {x.dtype(), channels}, own_count * counts));
  const Value mean = total(x) / count;
  const Value centred = x - mean;
  const Value squares = total(centred * centred);
  const Value y = centred * (rsqrt(squares / count + eps) * along_channels(scale, x)) + along_channels(bias, x);
  return {y, reshape(mean, scale.shape()),
          reshape(squares / maximum(count - (biased ? 0 : 1), fill_like(count, 1)), scale.shape())};
}

/// `running` is the running mean and variance.
Value batch_norm_of_node(const Lowering& op, Value x, Value scale, Value bias, const Values& running) {
  const double eps = op.number("eps");
  if (synchronises(op)) return synchronised_batch_norm(*op.context.replicas, x, scale, bias, eps).front();
  if (uses_batch_statistics(op, x)) {
    require(x.shape().elements() > x.shape()[1], ErrorKind::Value,
            "cannot train on {}, which has one value for each channel. Use a larger batch", x);
    return batch_norm(x, scale, bias, eps);
  }
  const Value factor = scale * rsqrt(cast(running[1], x.dtype()) + eps);
  return (x - along_channels(cast(running[0], x.dtype()), x)) * along_channels(factor, x) + along_channels(bias, x);
}

TensorType statistics_type(const TensorType& scale) { return {arithmetic_dtype(scale.dtype), {scale.shape.count()}}; }

/// The running mean (0) or variance (1): the node's own state, or the variable that follows its other inputs.
Value running_state(const Lowering& op, size_t which) {
  if (op.inputs().size() == 3) return op.state(op.node, which, statistics_type(op.outputs_of(1).front().type()));
  const NodeData& variable = op.node.inputs.at(3 + which).data();
  const Value state = op.state(variable, 0, op[3 + which].type());
  require_shape(may_match(per_channel(state, op[0]).shape(), state.shape()),
                "the running statistic {} must be a vector", state);
  return state;
}

Value lower_batch_norm(Lowering& op) {
  const Value x = op[0];
  op.more_outputs = {running_state(op, 0), running_state(op, 1)};
  const Value scale = per_channel(op[1], x);
  const Value bias = per_channel(op[2], x);
  const auto move = [&](size_t statistic, Value batch) {
    const Value running = op.more_outputs[statistic];
    assign(running, cast(running, x.dtype()) * (1 - op.number("momentum")) + batch * op.number("momentum"));
  };
  if (synchronises(op)) {
    const Values outputs =
        synchronised_batch_norm(*op.context.replicas, x, scale, bias, op.number("eps"), op.flag("biased"));
    move(0, outputs[1]);
    move(1, outputs[2]);
    return outputs[0];
  }
  const Value y = batch_norm_of_node(op, x, scale, bias, op.more_outputs);
  if (uses_batch_statistics(op, x)) {
    const double count = static_cast<double>(x.shape().elements()) / static_cast<double>(x.shape()[1]);
    move(0, y.sibling(1));
    move(1, y.sibling(2) * (op.flag("biased") ? 1 : count / (count - 1)));
  }
  return y;
}

Value lower_batch_norm_gradients(Lowering& op) {
  const Value x = identity(op[1]);
  const Value scale = identity(per_channel(op[2], x));
  const Value bias = fill_like(scale, 0);
  const Values& forward = op.outputs_of(3);
  require_shape(may_match(forward[0].shape(), x.shape()), "{} is not the input of the forward node, {}", x, forward[0]);
  op.more_outputs =
      differentiate(batch_norm_of_node(op, x, scale, bias, {forward[1], forward[2]}), op[0], {x, scale, bias});
  return fill(op.graph, {x.dtype(), {1}}, 0);
}

/// It keeps the running statistics itself, unless it is given two variables for them.
void add_statistics(NodeData& node) {
  require_value(node.inputs.size() != 4, "it needs both running statistics, or neither");
  for (const Node& statistic : std::span(node.inputs).subspan(3)) {
    require_value(
        is_variable(statistic.data()) && !statistic.trainable() && is_floating(statistic.data().types[0].dtype),
        "a running statistic must be a floating variable that is not trainable, unlike {}", statistic.data());
  }
  if (node.inputs.size() > 3) return;
  const NodeData& scale = node.inputs[1].data();
  StateSpec statistic{.role = StateSpec::Role::Statistic, .device = node.site.device};
  if (!scale.types.empty() && scale.types[0].shape.is_known() && !scale.guesses_dtype)
    statistic.type = statistics_type(scale.types[0]);
  // They have the same names however the scale is laid out.
  const NodeData& named = scale.op.traits.dispatches ? scale.inputs[0].data() : scale;
  if (!named.given_name.empty()) statistic.variable = &named;
  node.states = {statistic, statistic};
  node.states[0].suffix = ".running_mean";
  node.states[1].suffix = ".running_var";
  node.states[1].fill = 1;
}

template <size_t Input, const Operator* Expected>
void require_made_by(NodeData& node) {
  const NodeData& input = node.inputs[Input].data();
  require_value(&input.op == Expected, "{} is no {}_op", input, Expected->name);
}

const Operator kBatchNormOp{
    "batch_normalization(x, scale, bias, mean?, variance?; momentum: float >= 0 <= 1, eps: float >= 0, biased: bool = "
    "0, eval: bool = 0)",
    {.exact = only(3, 4), .no_gradient = only(3, 4), .tracks = true, .prepare = add_statistics},
    lower_batch_norm};

const Operator kBatchNormGradientsOp{"batch_normalization_gradient(gradient, x, scale, forward; eps: float >= 0)",
                                     {.exact = only(3),
                                      .no_gradient = only(3),
                                      .reads_other_outputs = true,
                                      .prepare = require_made_by<3, &kBatchNormOp>},
                                     lower_batch_norm_gradients};

const Operator kBatchNormGradientOfOp{
    "batch_normalization_gradient_of(gradients, like; output: int >= 1 <= 3)",
    {.no_gradient = only(1), .reads_other_outputs = true, .prepare = require_made_by<0, &kBatchNormGradientsOp>},
    [](Lowering& op) { return reshape(op.outputs_of(0)[static_cast<size_t>(op.integer("output"))], op[1].shape()); }};

const Operator kLayerNormOp{"layer_normalization(x, scale, bias; eps: float >= 0)", kNeedsRange, [](Lowering& op) {
  const int64_t width = op[0].shape()[axis_of(op[0], -1)];
  require_shape(may_equal(op[1].count(), width) && may_equal(op[2].count(), width),
                "the scale {} and bias {} must match the last axis of {}", op[1], op[2], op[0]);
  return layer_norm(op[0], reshape(op[1], {width}), reshape(op[2], {width}), op.number("eps"));
}};

const Operator kInstanceNormOp{"instance_normalization2d(x; eps: float >= 0)", [](Lowering& op) {
  require_images(op[0]);
  const TensorType channels{op[0].dtype(), {op[0].shape()[1]}};
  return group_norm(op[0], fill(op.graph, channels, 1), fill(op.graph, channels, 0), channels.shape[0],
                    op.number("eps"));
}};

const Operator kGroupNormOp{"group_normalization(x, scale, bias; groups: int >= 1, eps: float >= 0)", [](Lowering& op) {
  const Value x = op[0];
  const Value scale = per_channel(op[1], x);
  const Value bias = per_channel(op[2], x);
  const int64_t groups = op.integer("groups");
  require_shape(may_equal(x.size(1) % groups, 0), "the channels (axis 1) of {} do not make {} equal groups", x, groups);
  return group_norm(x, scale, bias, groups, op.number("eps"));
}};

const Operator kRmsNormOp{"rms_normalization(x, scale; eps: float >= 0)", [](Lowering& op) {
  const Value x = op[0];
  const int64_t width = x.shape()[axis_of(x, -1)];
  require_shape(may_equal(op[1].count(), width), "the scale {} must match the last axis of {}", op[1], x);
  return rms_norm(x, reshape(op[1], {width}), op.number("eps"));
}};

Node gradient_of(int64_t output, const Node& gradients, const Node& like, const Site& site) {
  return apply(kBatchNormGradientOfOp, {gradients, like}, {{"output", output}}, site);
}

}  // namespace

Node batch_normalization_op(const Node& x, const Node& scale, const Node& bias, double momentum, double eps,
                            const Site& site) {
  return apply(kBatchNormOp, {x, scale, bias}, {{"momentum", momentum}, {"eps", eps}}, site);
}

Node running_statistic(const std::string& name, int64_t channels, double start, const Site& site) {
  const StateSpec state{
      .role = StateSpec::Role::Statistic, .type = TensorType{DType::Float32, {channels}}, .fill = start};
  return make_variable(name, state, false, site);
}

Node tracked_batch_normalization_op(const Node& x, const Node& scale, const Node& bias, const Node& running_mean,
                                    const Node& running_var, double momentum, double eps, const Site& site) {
  return tracked_batch_norm(x, scale, bias, running_mean, running_var, momentum, eps, false, site);
}

Node tracked_batch_norm(const Node& x, const Node& scale, const Node& bias, const Node& running_mean,
                        const Node& running_var, double momentum, double eps, bool biased, const Site& site) {
  return apply(kBatchNormOp, {x, scale, bias, running_mean, running_var},
               {{"momentum", momentum}, {"eps", eps}, {"biased", biased}}, site);
}

Node batch_normalization_gradient_op(const Node& gradient, const Node& x, const Node& scale, const Node& forward,
                                     double eps, const Site& site) {
  return apply(kBatchNormGradientsOp, {gradient, x, scale, forward}, {{"eps", eps}}, site);
}

Node batch_normalization_gradient_of_data_op(const Node& gradients, const Node& x, const Site& site) {
  return gradient_of(1, gradients, x, site);
}

Node batch_normalization_gradient_of_scale_op(const Node& gradients, const Node& scale, const Site& site) {
  return gradient_of(2, gradients, scale, site);
}

Node batch_normalization_gradient_of_bias_op(const Node& gradients, const Node& bias, const Site& site) {
  return gradient_of(3, gradients, bias, site);
}

Node layer_normalization_op(const Node& x, const Node& scale, const Node& bias, double eps, const Site& site) {
  return apply(kLayerNormOp, {x, scale, bias}, {{"eps", eps}}, site);
}

Node instance_normalization2d_op(const Node& x, double eps, const Site& site) {
  return apply(kInstanceNormOp, {x}, {{"eps", eps}}, site);
}

Node group_normalization_op(const Node& x, const Node& scale, const Node& bias, int64_t groups, double eps,
                            const Site& site) {
  return apply(kGroupNormOp, {x, scale, bias}, {{"groups", groups}, {"eps", eps}}, site);
}

Node rms_normalization_op(const Node& x, const Node& scale, double eps, const Site& site) {
  return apply(kRmsNormOp, {x, scale}, {{"eps", eps}}, site);
}

}  // namespace hetu
