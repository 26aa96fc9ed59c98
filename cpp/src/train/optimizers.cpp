#include "hetu/train/optimizers.h"

#include <cmath>
#include <unordered_map>
#include <unordered_set>

#include "hetu/ops/gradients.h"
#include "ops/variable.h"
#include "primitives/precision/precision.h"
#include "primitives/primitives.h"
#include "train/remote_variables.h"
#include "train/step_gradients.h"
#include "train/update_rules.h"

namespace hetu {
namespace {

using Hyperparameters = std::map<std::string_view, double>;

// A group's inputs are its variables. Its value is its own rate, or else the factor on the optimizer's.
const Operator kGroupOp{"parameter_group",
                        {.exact = kAllInputs, .follows_data = true, .record_kind = RecordKind::Part},
                        [](Lowering& op) { return fill(op.graph, {DType::Float64, {}}, op.number("lr_scale")); }};

const Operator kScheduledGroupOp{
    "scheduled_parameter_group",
    {.exact = kAllInputs, .fed = true, .optimizes = true, .follows_data = true, .record_kind = RecordKind::Part},
    [](Lowering& op) { return op.take_feed() * op.number("lr_scale"); }};

/// A training node's inputs are the gradients, the variables, any weight, the sums if it accumulates, and the groups.
/// Its states are the count of its steps, then each variable's slots.
class StepLowering {
 public:
  explicit StepLowering(const Lowering& op)
      : op_(op),
        rule_(*settings_of(op.node).rule),
        variables_(static_cast<size_t>(op.integer("variables"))),
        runs_(op.integer("accumulate")),
        rate_(op.take_feed()),
        gradients_(op, variables_, true, runs_ > 1 ? std::optional(given_inputs(op.node)) : std::nullopt) {
    for (size_t input = given_inputs(op.node) + (runs_ > 1 ? 1 : 0); input < op.inputs().size(); ++input) {
      for (const Node& variable : op.node.inputs[input].inputs()) group_inputs_[variable.id()] = input;
    }
  }

  void emit_step() {
    const double limit = op_.number("clip_norm");
    const Value norm = std::isfinite(limit) ? gradients_.norm() : Value{};
    if (op_.context.precision.scales_loss()) applies_ = emit(kGradientsFit, {gradients_.checksum(norm)}, {});
    if (runs_ > 1) applies_ = gradients_.accumulate(runs_, applies_);
    if (const Value any = gradients_.has_weight()) applies_ = applies_ ? applies_ * any : any;
    if (norm) factor_ = fill_like(rate_, limit) / maximum(norm, fill_like(rate_, limit));
    const Value steps = op_.state(op_.node, 0, {DType::Float64, {}});
    count_ = steps + 1;
    assign(steps, chosen(applies_, count_, steps));
    for (size_t index = 0; index < variables_; ++index) update_variable(index);
  }

 private:
  Values states_of(size_t index) const {
    const size_t input = variables_ + index;
    const NodeData& variable = op_.node.inputs[input].data();
    require_shape(op_[index].shape() == op_[input].shape(), "the gradient {} does not fit {}, which is {}", op_[index],
                  variable, op_[input]);
    Values states{op_.state(variable, 0, op_[input].type())};
    for (size_t number = 0; number < rule_.slots.size(); ++number) {
      const size_t slot = 1 + index * rule_.slots.size() + number;
      states.push_back(op_.state(op_.node, slot, op_.node.states[slot].type.value_or(TensorType{})));
    }
    return states;
  }

  void update_variable(size_t index) const {
    const Values states = states_of(index);
    op_.graph.origin.device = states.front().producer->origin.device;
    Update update{op_.node.attributes, rate_, count_, gradients_[index]};
    update.factor = factor_;
    update.applies = applies_;
    std::optional<StochasticRounding> rounding;
    if (states[0].dtype() != arithmetic_dtype(states[0].dtype())) update.rounding = &rounding.emplace(op_, count_);
    update.place = static_cast<int64_t>(index);
    const NodeData* settings = &op_.node;
    if (const auto group = group_inputs_.find(op_.node.inputs[variables_ + index].id()); group != group_inputs_.end()) {
      settings = &op_.node.inputs[group->second].data();
      update.rate = &settings->op == &kGroupOp ? rate_ * op_[group->second] : op_[group->second];
    }
    Decay decay{settings->attributes.number("l2reg"), settings->attributes.number("weight_decay")};
    // A sum of row-sparse gradients is held dense, but acts as they would.
    if (const Value rows = gradients_.rows_seen(index)) {
      decay.l2reg = 0;
      if (!rule_.moves_all_rows) update.applies = applies_ ? rows * cast(applies_, rows.dtype()) : rows;
    }
    const NodeData& variable = op_.node.inputs[variables_ + index].data();
    if (op_.context.remote != nullptr && op_.context.remote->holds(variable)) {
      emit_push(variable, update, decay, gradients_.served_update(index, factor_));
    } else {
      require_value(
          !has_dynamic_rows(states[0].type()) || op_.context.checking_only() || update.gradient.made_by(kScatterRows),
          "no lookup of {} leads to its gradient. Leave it out of the variables to train", variable);
      emit_update(rule_, std::move(update), states, decay);
    }
  }

  const Lowering& op_;
  const UpdateRule& rule_;
  size_t variables_;
  int64_t runs_;
  Value rate_;
  StepGradients gradients_;
  std::unordered_map<int64_t, size_t> group_inputs_;  // by the variable's id
  Value count_;
  Value factor_;
  Value applies_;
};

const Operator kOptimizerOp{
    "optimizer",
    {.exact = kAllInputs, .fed = true, .optimizes = true, .follows_data = true, .record_kind = RecordKind::Optimizer},
    [](Lowering& op) {
  StepLowering(op).emit_step();
  return Value{};
}};

double checked(std::string_view name, double value, double limit = INFINITY) {
  require(value >= 0 && value < limit, ErrorKind::Value, "{} is {}, but must be at least 0 and below {}", name, value,
          limit);
  return value;
}

double checked_hyperparameter(std::string_view name, double value) {
  return checked(name, value, name.starts_with("beta") ? 1 : INFINITY);
}

std::shared_ptr<OptimizerSettings> settings(const UpdateRule& rule, Hyperparameters hyper) {
  for (const auto& [name, value] : hyper) checked_hyperparameter(name, value);
  auto settings = std::make_shared<OptimizerSettings>();
  settings->rule = &rule;
  settings->hyper = std::move(hyper);
  return settings;
}

double number_or_zero(const Hyperparameters& hyper, std::string_view name) {
  return hyper.contains(name) ? hyper.at(name) : 0;
}

Attributes attributes_for(const Hyperparameters& hyper, const StepOptions& options, const Site& site) {
  const double limit = options.clip_norm.value_or(INFINITY);
  require_argument(limit > 0, kOptimizerOp, site, "clip_norm is {}, but must be above 0", limit);
  require_argument(options.accumulate > 0, kOptimizerOp, site, "accumulate is {}, but must be at least 1",
                   options.accumulate);
  Attributes attributes{{"clip_norm", limit}, {"accumulate", options.accumulate}};
  for (const auto& [name, value] : hyper) attributes = attributes.with({name, value});
  return hyper.contains("weight_decay") ? attributes : attributes.with({"weight_decay", 0.0});
}

/// Takes the group's variables out of `ungrouped`.
Node group_node(const ParameterGroup& group, const NodeData& training, std::unordered_set<int64_t>& ungrouped) {
  const Site& site = training.site;
  for (const Node& variable : group.variables) {
    require_argument(ungrouped.erase(variable.id()) == 1, kOptimizerOp, site,
                     "{} is in a group, so it must be among the variables to train, and in no other group",
                     variable.data());
  }
  const auto entry = [&](std::string_view name, std::optional<double> given) {
    const double value = given ? *given : training.attributes.number(name);
    require_argument(value >= 0 && std::isfinite(value), kOptimizerOp, site,
                     "a group's {} is {}, but must be finite and not negative", name, value);
    return Attributes::Entry(name, value);
  };
  const Attributes attributes{entry("lr_scale", group.lr_scale), entry("weight_decay", group.weight_decay),
                              entry("l2reg", group.l2reg)};
  if (!group.learning_rate) return apply(kGroupOp, group.variables, attributes, site);
  require_argument(group.learning_rate->schedule != nullptr, kOptimizerOp, site, "a group's schedule is null");
  auto node = std::make_shared<NodeData>(kScheduledGroupOp, group.variables, attributes, site);
  auto own = std::make_shared<OptimizerSettings>();
  own->rate.set_schedule(group.learning_rate->schedule);
  node->payload = std::move(own);
  return finish(std::move(node));
}

void add_slots(NodeData& training, const OptimizerSettings& settings, const NodeData& variable) {
  const UpdateRule& rule = *settings.rule;
  for (const std::string_view slot : rule.slots) {
    training.states.push_back({.type = slot_type(rule, variable.types.front()),
                               .variable = &variable,
                               .suffix = message(".{}.{}", rule.name, slot),
                               .device = variable.states.front().device,
                               .fill = number_or_zero(settings.hyper, "initial_accumulator_value")});
  }
}

std::vector<Node> nodes_with_rates(const std::vector<Node>& training) {
  std::map<int64_t, Node> by_id;
  for (const Node& node : training) {
    require(&node.data().op == &kOptimizerOp, ErrorKind::Value, "{} is no training node", node.data());
    by_id[node.id()] = node;
    for (const Node& input : node.inputs()) {
      if (&input.data().op == &kScheduledGroupOp) by_id[input.id()] = input;
    }
  }
  std::vector<Node> nodes;
  nodes.reserve(by_id.size());
  for (const auto& [id, node] : by_id) nodes.push_back(node);
  return nodes;
}

}  // namespace

Optimizer::Optimizer(std::shared_ptr<OptimizerSettings> settings, const LearningRate& rate, double l2reg)
    : settings_(std::move(settings)) {
  settings_->hyper["l2reg"] = checked("l2reg", l2reg);
  set_learning_rate(rate);
}

const Hyperparameters& Optimizer::hyperparameters() const { return settings_->hyper; }

void Optimizer::set_hyperparameter(std::string_view name, double value) {
  const auto entry = settings_->hyper.find(name);
  require(entry != settings_->hyper.end(), ErrorKind::Value, "the optimizer has no {}", name);
  require(!settings_->has_nodes || entry->second == value, ErrorKind::Value,
          "{} cannot change any more, since a training node has been made with {}. Set it before minimize", name,
          entry->second);
  entry->second = checked_hyperparameter(name, value);
}

double Optimizer::learning_rate() const { return settings_->schedule()->get(); }

void Optimizer::set_learning_rate(const LearningRate& rate) {
  require(rate.schedule != nullptr, ErrorKind::Value, "the learning rate's schedule is null");
  settings_->rate.set_schedule(rate.schedule);
}

void Optimizer::set_learning_rate(double rate) {
  if (settings_->has_nodes) settings_->rate.set_by_hand(rate);
  else set_learning_rate(LearningRate(rate));
}

std::shared_ptr<FixedScheduler> Optimizer::rate_set_by_hand() const { return settings_->rate.by_hand(); }

Node Optimizer::minimize(const Node& loss, const VariableChoice& variables, const Site& site) const {
  return minimize(loss, variables, StepOptions{}, site);
}

Node Optimizer::minimize(const Node& loss, const VariableChoice& variables, const StepOptions& options,
                         const Site& site) const {
  const std::vector<Node> trained = variables.chosen ? *variables.chosen : variables_to_train({loss}, site);
  require_argument(!trained.empty(), kOptimizerOp, site,
                   "the list of variables is empty. Leave it out to train all that the loss reaches");
  return apply_gradients(gradients(loss, trained, site), trained, options, site);
}

Node Optimizer::apply_gradients(const std::vector<Node>& gradients, const std::vector<Node>& variables,
                                const Site& site) const {
  return apply_gradients(gradients, variables, StepOptions{}, site);
}

Node Optimizer::apply_gradients(const std::vector<Node>& gradients, const std::vector<Node>& variables,
                                const StepOptions& options, const Site& site) const {
  require_argument(gradients.size() == variables.size() && !variables.empty(), kOptimizerOp, site,
                   "got {} gradients for {} variables; give at least one variable, and a gradient for each",
                   gradients.size(), variables.size());
  std::vector<Node> inputs = gradients;
  inputs.insert(inputs.end(), variables.begin(), variables.end());
  Attributes attributes = attributes_for(settings_->hyper, options, site).with({"variables", variables.size()});
  if (options.weight) {
    const std::vector<TensorType>& types = options.weight->data().types;
    require_argument(types.empty() || may_equal(types.front().shape.count(), 1), kOptimizerOp, site,
                     "the weight of a batch is one number, but {} is not", options.weight->data());
    attributes.add({"weighted", true});
    inputs.push_back(*options.weight);
  }
  auto node = std::make_shared<NodeData>(kOptimizerOp, std::move(inputs), attributes, site);
  node->payload = settings_;
  node->states.push_back({.type = TensorType{DType::Float64, {}}, .suffix = ".steps", .device = site.device});

  std::unordered_set<int64_t> ids;
  for (const Node& variable : variables) {
    const NodeData& data = variable.data();
    require_argument(variable.trainable(), kOptimizerOp, site, "{} is no trainable variable", data);
    require_argument(
        !is_dynamic(data) || !settings_->rule->moves_all_rows, kOptimizerOp, site,
        "momentum moves every row in each step, which the dynamic table {} cannot. Use AdaGrad, Adam or SGD", data);
    require_argument(ids.insert(data.id).second, kOptimizerOp, site, "{} is listed twice", data);
    add_slots(*node, *settings_, data);
  }
  if (options.accumulate > 1) node->inputs.push_back(gradient_sums(variables, options.weight.has_value(), site));
  // They join only now, since a new node refuses an input that has a schedule.
  for (const ParameterGroup& group : options.groups) node->inputs.push_back(group_node(group, *node, ids));
  Node training = finish(std::move(node));
  settings_->has_nodes = true;
  return training;
}

SGDOptimizer::SGDOptimizer(const LearningRate& rate, double l2reg) : Optimizer(settings(sgd_rule(), {}), rate, l2reg) {}

MomentumOptimizer::MomentumOptimizer(const LearningRate& rate, double momentum, bool nesterov, double l2reg)
    : Optimizer(settings(momentum_rule(), {{"momentum", momentum}, {"nesterov", nesterov ? 1 : 0}}), rate, l2reg) {}

AdaGradOptimizer::AdaGradOptimizer(const LearningRate& rate, double initial_accumulator_value, double eps, double l2reg)
    : Optimizer(settings(adagrad_rule(), {{"initial_accumulator_value", initial_accumulator_value}, {"eps", eps}}),
                rate, l2reg) {}

RowWiseAdaGradOptimizer::RowWiseAdaGradOptimizer(const LearningRate& rate, double initial_accumulator_value, double eps,
                                                 double l2reg)
    : Optimizer(
          settings(row_wise_adagrad_rule(), {{"initial_accumulator_value", initial_accumulator_value}, {"eps", eps}}),
          rate, l2reg) {}

AdamOptimizer::AdamOptimizer(const LearningRate& rate, double beta1, double beta2, double epsilon, double l2reg)
    : Optimizer(settings(adam_rule(), {{"beta1", beta1}, {"beta2", beta2}, {"epsilon", epsilon}}), rate, l2reg) {}

AdamWOptimizer::AdamWOptimizer(const LearningRate& rate, double beta1, double beta2, double epsilon,
                               double weight_decay, double l2reg)
    : Optimizer(settings(adam_rule(),
                         {{"beta1", beta1}, {"beta2", beta2}, {"epsilon", epsilon}, {"weight_decay", weight_decay}}),
                rate, l2reg) {}

Node gradient_norm(const Node& training, const Site& site) {
  const NodeData& data = training.data();
  require_argument(&data.op == &kOptimizerOp, kOptimizerOp, site, "{} is no training node", data);
  const int64_t count = data.attributes.integer("variables");
  const auto variables = data.inputs.begin() + count;
  const Node weight = weight_inputs(data) > 0 ? variables[count] : Node();
  const Node sums = data.attributes.integer("accumulate") > 1 ? data.inputs[given_inputs(data)] : Node();
  return step_norm({data.inputs.begin(), variables}, {variables, variables + count}, weight, sums, site);
}

StateDict schedule_state(const std::vector<Node>& training) {
  return SavedRates::entries_of(nodes_with_rates(training));
}

void load_schedule_state(const std::vector<Node>& training, const StateDict& state, bool only_check) {
  const auto entry = [&](const std::string& name) { return state.contains(name) ? state.at(name) : Tensor(); };
  const SavedRates saved(nodes_with_rates(training), entry, "cannot load the schedules");
  if (!only_check) saved.resume();
}

std::vector<Node> variables_to_train(const std::vector<Node>& losses, const Site& site) {
  require_argument(!losses.empty(), kOptimizerOp, site, "there is no loss");
  std::vector<Node> variables = reached_by_gradient(losses, trainable_variables(losses));
  require_argument(!variables.empty(), kOptimizerOp, site, "no gradient of {} reaches a trainable variable",
                   losses.front().data());
  return variables;
}

std::vector<Node> trainable_variables(const std::vector<Node>& outputs) {
  std::vector<Node> nodes = topological_order(outputs);
  std::erase_if(nodes, [](const Node& node) { return !node.trainable(); });
  return nodes;
}

}  // namespace hetu
