#include "hetu/train/link_nodes.h"

#include <algorithm>

#include "graph/outputs.h"
#include "ops/variable.h"
#include "primitives/primitives.h"
#include "train/update_rules.h"

namespace hetu::link {
namespace {

using Body = std::function<Value(Lowering&)>;

struct BodyPayload : Payload {
  explicit BodyPayload(Body body) : body(std::move(body)) {}

  Body body;
};

// These nodes are never differentiated or saved, so one operator serves them all.
const Operator kLinkOp{"link", {.exact = kAllInputs}, [](Lowering& op) {
  return static_cast<const BodyPayload&>(*op.node.payload).body(op);
}};

Node lowered_by(std::vector<Node> inputs, const Site& site, Body body) {
  auto node = std::make_shared<NodeData>(kLinkOp, std::move(inputs), Attributes{}, site);
  node->payload = std::make_shared<BodyPayload>(std::move(body));
  return finish(std::move(node));
}

/// A node for each of the three outputs of the instruction that `body` emits.
std::vector<Node> three_outputs(std::vector<Node> inputs, const Site& site, const Body& body) {
  const Node all = lowered_by(std::move(inputs), site, [body](Lowering& op) {
    const Value first = body(op);
    op.more_outputs = {first.sibling(1), first.sibling(2)};
    return first;
  });
  return outputs_of(all, 3, site);
}

Shape without_ones(const Shape& shape) {
  Shape result;
  for (const int64_t extent : shape) {
    if (extent != 1) result.push_back(extent);
  }
  return result;
}

Value rank_0(Value x, DType dtype) { return cast(reshape(x, {}), dtype); }

Value gradient_of(Value y, Value gradient) {
  require_shape(gradient.shape() == y.shape(), "the gradient {} must have the shape of {}", gradient, y);
  return cast(gradient, y.dtype());
}

/// The checked input of a norm, and the vectors that go with it.
struct Norm {
  Norm(Normalize each, Value input) : x(for_arithmetic(input)) {
    const bool rows = each == Normalize::Rows;
    require_shape(rows ? x.rank() == 2 : x.rank() >= 2, "{} has the wrong number of axes to be normalised", x);
    require(rows || x.shape().elements() > x.shape()[1], ErrorKind::Value,
            "{} needs more than one value for each channel. Use a larger batch", x);
    parameter = {x.dtype(), {x.shape()[1]}};
    statistic = {x.dtype(), {x.shape()[rows ? 0 : 1]}};
  }

  static Value as(const TensorType& type, Value vector) { return cast(reshape(vector, type.shape), type.dtype); }

  Value x;
  TensorType parameter;
  TensorType statistic;
};

bool overlap(const Tensor& a, const Tensor& b) {
  const auto start = [](const Tensor& tensor) { return reinterpret_cast<uintptr_t>(tensor.data()); };
  return start(a) < start(b) + b.bytes() && start(b) < start(a) + a.bytes();
}

/// A variable whose memory, in every executor, is that of `tensor`.
Node borrowed(const Tensor& tensor, Site site) {
  const Shape shape = tensor.shape().empty() ? Shape{1} : tensor.shape();
  Tensor view = Tensor::wrap(tensor.data(), shape, tensor.dtype(), tensor.device());
  site.device = tensor.device();
  return make_variable("target", {.type = view.type(), .value = view, .borrowed = true}, false, site);
}

void check_targets(const std::vector<Tensor>& targets, size_t count) {
  require(targets.size() == count, ErrorKind::Value, "the update needs {} arrays, not {}", count, targets.size());
  for (auto target = targets.begin(); target != targets.end(); ++target) {
    require(is_floating(target->dtype()), ErrorKind::Type, "cannot update {}, which holds no floats", target->type());
    require_shape(target->shape() == targets.front().shape(), "the state {} must have the shape of the parameter {}",
                  target->type(), targets.front().type());
    require(std::none_of(targets.begin(), target, [&](const Tensor& other) { return overlap(other, *target); }),
            ErrorKind::Value, "the parameter and its state must not share memory");
  }
}

// The inputs are the gradient, the rate, the powers, then the targets.
Node update(const UpdateRule& dense_rule, const UpdateRule& sparse_rule, const Attributes& hyper, const Step& step,
            const std::vector<Node>& powers, const Site& site) {
  const size_t count = 1 + dense_rule.slots.size();
  check_targets(step.targets, count);
  std::vector<Node> inputs{step.gradient, step.rate};
  inputs.insert(inputs.end(), powers.begin(), powers.end());
  for (const Tensor& target : step.targets) inputs.push_back(borrowed(target, site));

  return lowered_by(std::move(inputs), site, [&dense_rule, &sparse_rule, hyper, count](Lowering& op) {
    const size_t first_target = op.inputs().size() - count;
    Update update{.hyper = hyper, .rate = rank_0(op[1], DType::Float64), .gradient = op[0]};
    for (size_t i = 2; i < first_target; ++i) update.powers.push_back(rank_0(op[i], DType::Float64));
    Values states;
    for (size_t i = first_target; i < op.inputs().size(); ++i) {
      states.push_back(op.state(op.node.inputs[i].data(), 0, op[i].type()));
    }
    require_shape(op[0].shape() == states[0].shape(), "the gradient {} does not fit the parameter {}", op[0],
                  states[0]);
    std::optional<StochasticRounding> rounding;
    if (std::ranges::any_of(states, [](Value state) { return state.dtype() != arithmetic_dtype(state.dtype()); })) {
      update.rounding = &rounding.emplace(op, random_step(op));
    }
    emit_update(op[0].made_by(kScatterRows) ? sparse_rule : dense_rule, std::move(update), states);
    return Value{};
  });
}

void step_with_decayed_velocity(Update& u) {
  const Attributes no_decay{{"momentum", 1.0}, {"nesterov", 0.0}};
  Update plain{no_decay, u.rate, u.count, u.gradient, u.parameter, u.slots};
  momentum_rule().apply(plain);
  u.parameter = plain.parameter;
  u.slots[0] = flushed(plain.slots[0] * u.hyper.number("momentum"));
}

}  // namespace

Node fitted(const Node& value, const Tensor& output, const Site& site) {
  return lowered_by({value}, site, [type = output.type()](Lowering& op) {
    require_shape(without_ones(op[0].shape()) == without_ones(type.shape),
                  "the result has the shape {}, but the array for it has {}", op[0].shape(), type.shape);
    return cast(reshape(op[0], type.shape), type.dtype);
  });
}

Node softmax_gradient(const Node& y, const Node& gradient, const Site& site) {
  return lowered_by({y, gradient}, site, [](Lowering& op) {
    const Value output = for_arithmetic(op[0]);
    return emit(kSoftmaxGradient, {gradient_of(output, op[1]), output}, output.shape());
  });
}

Node seeded_dropout(const Node& x, const Node& seed, const Shape& mask_shape, double keep_prob, const Site& site) {
  return lowered_by({x, seed}, site, [=](Lowering& op) {
    const Value step = fill(op.graph, {DType::Float64, {}}, 0);
    const Value draws = op.graph.emit(kRandomUniform, {rank_0(op[1], DType::Int64), step},
                                      {{DType::Float32, mask_shape}}, {{"number", 0}});
    return masked(for_arithmetic(op[0]), less(draws, fill_like(draws, keep_prob)), keep_prob);
  });
}

std::vector<Node> normalization(Normalize each, const Node& x, const Node& scale, const Node& bias, double eps,
                                const Site& site) {
  return three_outputs({x, scale, bias}, site, [=](Lowering& op) {
    const Norm norm(each, op[0]);
    return op.graph.emit(each == Normalize::Rows ? kLayerNorm : kBatchNorm,
                         {norm.x, Norm::as(norm.parameter, op[1]), Norm::as(norm.parameter, op[2])},
                         {norm.x.type(), norm.statistic, norm.statistic}, {{"eps", eps}});
  });
}

std::vector<Node> normalization_gradients(Normalize each, const Node& gradient, const Node& x, const Node& scale,
                                          const Node& mean, const Node& variance, double eps, const Site& site) {
  return three_outputs({gradient, x, scale, mean, variance}, site, [=](Lowering& op) {
    const Norm norm(each, op[1]);
    return op.graph.emit(each == Normalize::Rows ? kLayerNormGradient : kBatchNormGradient,
                         {gradient_of(norm.x, op[0]), norm.x, Norm::as(norm.parameter, op[2]),
                          Norm::as(norm.statistic, op[3]), Norm::as(norm.statistic, op[4])},
                         {norm.x.type(), norm.parameter, norm.parameter}, {{"eps", eps}});
  });
}

Node sgd_update(const Step& step, const Site& site) { return update(sgd_rule(), sgd_rule(), {}, step, {}, site); }

Node momentum_update(const Step& step, double momentum, bool nesterov, const Site& site) {
  static const UpdateRule& decayed = *new UpdateRule{"momentum", {"velocity"}, true, step_with_decayed_velocity};
  return update(momentum_rule(), nesterov ? momentum_rule() : decayed,
                {{"momentum", momentum}, {"nesterov", nesterov ? 1.0 : 0.0}}, step, {}, site);
}

Node adagrad_update(const Step& step, double eps, const Site& site) {
  return update(adagrad_rule(), adagrad_rule(), {{"eps", eps}}, step, {}, site);
}

Node adam_update(const Step& step, const Node& beta1_power, const Node& beta2_power, double beta1, double beta2,
                 double eps, const Site& site) {
  return update(adam_rule(), adam_rule(), {{"beta1", beta1}, {"beta2", beta2}, {"epsilon", eps}}, step,
                {beta1_power, beta2_power}, site);
}

}  // namespace hetu::link
