#include "hetu/train/optimizers.h"

#include <cmath>
#include <unordered_set>

#include "hetu/ops/gradients.h"
#include "ops/primitives.h"
#include "train/update_rules.h"

namespace hetu {
namespace {

// A training node's inputs are the gradients, then the variables. Its states are the count of its steps, then each
// variable's slots.
void update_variable(const Lowering& op, size_t index, Value rate, Value count) {
  const UpdateRule& rule = static_cast<const OptimizerSettings&>(*op.node.payload).rule;
  const size_t input = op.inputs().size() / 2 + index;
  const NodeData& variable = op.node.inputs[input].data();
  const Value gradient = op[index];
  require_shape(gradient.shape() == op[input].shape(), "the gradient {} does not fit {}, which is {}", gradient,
                variable, op[input]);

  const DType dtype = arithmetic_dtype(op[input].dtype());
  Values states{op.state(variable, 0, op[input].type())};
  for (size_t slot = 0; slot < rule.slots.size(); ++slot) {
    states.push_back(op.state(op.node, 1 + index * rule.slots.size() + slot, {dtype, gradient.shape()}));
  }
  op.graph.origin.device = states.front().producer->origin.device;
  emit_update(rule, {op.node.attributes, rate, count, gradient}, states, op.number("l2reg"));
}

const Operator kOptimizerOp{"optimizer", {.exact = kAllInputs, .fed = true, .optimizes = true}, [](Lowering& op) {
  const Value rate = op.take_feed();
  const Value steps = op.state(op.node, 0, {DType::Float64, {}});
  const Value count = steps + 1;
  assign(steps, count);
  for (size_t index = 0; index < op.inputs().size() / 2; ++index) update_variable(op, index, rate, count);
  return Value{};
}};

double checked(std::string_view name, double value, double limit = INFINITY) {
  require(value >= 0 && value < limit, ErrorKind::Value, "{} is {}, but must be at least 0 and below {}", name, value,
          limit);
  return value;
}

std::shared_ptr<OptimizerSettings> settings(const UpdateRule& rule, Attributes hyper, double slot_fill = 0) {
  return std::make_shared<OptimizerSettings>(rule, std::move(hyper), slot_fill);
}

}  // namespace

Optimizer::Optimizer(std::shared_ptr<OptimizerSettings> settings, const LearningRate& rate, double l2reg)
    : settings_(std::move(settings)) {
  settings_->hyper = settings_->hyper.with({"l2reg", checked("l2reg", l2reg)});
  set_learning_rate(rate);
}

double Optimizer::learning_rate() const { return settings_->schedule()->get(); }

void Optimizer::set_learning_rate(const LearningRate& rate) {
  require(rate.schedule != nullptr, ErrorKind::Value, "the learning rate's schedule is null");
  settings_->set_schedule(rate.schedule);
}

Node Optimizer::minimize(const Node& loss, const std::vector<Node>& variables, const Site& site) const {
  const std::vector<Node> chosen =
      variables.empty() ? reached_by_gradient({loss}, trainable_variables({loss})) : variables;
  require_argument(!chosen.empty(), kOptimizerOp, site, "no gradient of {} reaches a trainable variable", loss.data());
  return apply_gradients(gradients(loss, chosen, site), chosen, site);
}

Node Optimizer::apply_gradients(const std::vector<Node>& gradients, const std::vector<Node>& variables,
                                const Site& site) const {
  require_argument(gradients.size() == variables.size() && !variables.empty(), kOptimizerOp, site,
                   "got {} gradients for {} variables; give at least one variable, and a gradient for each",
                   gradients.size(), variables.size());
  std::vector<Node> inputs = gradients;
  inputs.insert(inputs.end(), variables.begin(), variables.end());
  auto node = std::make_shared<NodeData>(kOptimizerOp, std::move(inputs), settings_->hyper, site);
  node->payload = settings_;
  node->states.push_back({.type = TensorType{DType::Float64, {}}, .suffix = ".steps", .device = site.device});

  std::unordered_set<int64_t> seen;
  for (const Node& variable : variables) {
    const NodeData& data = variable.data();
    require_argument(variable.trainable(), kOptimizerOp, site, "{} is no trainable variable", data);
    require_argument(seen.insert(data.id).second, kOptimizerOp, site, "{} is listed twice", data);
    const TensorType type{arithmetic_dtype(data.types.front().dtype), data.types.front().shape};
    for (const std::string_view slot : settings_->rule.slots) {
      node->states.push_back({.type = type,
                              .variable = &data,
                              .suffix = message(".{}.{}", settings_->rule.name, slot),
                              .device = data.site.device,
                              .fill = settings_->slot_fill});
    }
  }
  return finish(std::move(node));
}

SGDOptimizer::SGDOptimizer(const LearningRate& rate, double l2reg) : Optimizer(settings(sgd_rule(), {}), rate, l2reg) {}

MomentumOptimizer::MomentumOptimizer(const LearningRate& rate, double momentum, bool nesterov, double l2reg)
    : Optimizer(settings(momentum_rule(), {{"momentum", checked("momentum", momentum)}, {"nesterov", nesterov}}), rate,
                l2reg) {}

AdaGradOptimizer::AdaGradOptimizer(const LearningRate& rate, double initial_accumulator_value, double eps, double l2reg)
    : Optimizer(settings(adagrad_rule(), {{"eps", checked("eps", eps)}},
                         checked("initial_accumulator_value", initial_accumulator_value)),
                rate, l2reg) {}

AdamOptimizer::AdamOptimizer(const LearningRate& rate, double beta1, double beta2, double epsilon, double l2reg)
    : Optimizer(settings(adam_rule(), {{"beta1", checked("beta1", beta1, 1)},
                                       {"beta2", checked("beta2", beta2, 1)},
                                       {"eps", checked("epsilon", epsilon)}}),
                rate, l2reg) {}

std::vector<Node> trainable_variables(const std::vector<Node>& outputs) {
  std::vector<Node> nodes = topological_order(outputs);
  std::erase_if(nodes, [](const Node& node) { return !node.trainable(); });
  return nodes;
}

}  // namespace hetu
