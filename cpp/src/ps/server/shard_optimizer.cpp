#include "ps/server/shard_optimizer.h"

#include <bit>

#include "hetu/ops/variable.h"
#include "ops/variable.h"
#include "primitives/along_axis.h"
#include "train/stochastic_rounding.h"
#include "train/update_rules.h"

namespace hetu::ps {
namespace {

constexpr int64_t kSmallestGradient = 4096;  // elements

struct Formula : Payload {
  const UpdateRule* rule = nullptr;
  std::map<std::string, double> hyper;
  Decay decay;
};

// Its inputs are the rate, the count, the gradient, the ids if that is rows, and the states.
const Operator kShardUpdateOp{"shard_update", {.exact = kAllInputs, .assigns = true}, [](Lowering& op) {
  const auto& formula = static_cast<const Formula&>(*op.node.payload);
  Attributes hyper;
  for (const auto& [name, value] : formula.hyper) hyper = hyper.with({name, value});
  const size_t first_state = op.inputs().size() - formula.rule->slots.size() - 1;
  Values states;
  for (size_t i = first_state; i < op.inputs().size(); ++i) {
    states.push_back(op.state(op.node.inputs[i].data(), 0, op[i].type()));
  }
  const Value gradient = first_state > 3 ? scatter_rows(op[3], op[2], states[0].shape()) : op[2];
  Update update{hyper, reshape(op[0], {}), reshape(op[1], {}), gradient};
  std::optional<StochasticRounding> rounding;
  if (is_half(states[0].dtype())) update.rounding = &rounding.emplace(op, update.count);
  emit_update(*formula.rule, std::move(update), states, formula.decay);
  return Value{};
}};

}  // namespace

const UpdateRule& rule_named(const std::string& name) {
  for (const auto rule : {sgd_rule, momentum_rule, adagrad_rule, row_wise_adagrad_rule, adam_rule}) {
    if (rule().name == name) return rule();
  }
  fail(ErrorKind::Value, "there is no update rule \"{}\"", name);
}

Tensor lazy_zeros(const Shape& shape, DType dtype) {
  const TensorType type{dtype, shape};
  const std::shared_ptr<void> memory(std::calloc(type.bytes() + 1, 1), std::free);
  require(memory != nullptr, ErrorKind::Memory, "out of memory for {}", type);
  return Tensor::wrap(memory.get(), shape, dtype, cpu(), memory);
}

ShardOptimizer::ShardOptimizer(const ServedRule& rule, std::vector<Tensor> given)
    : rule(rule),
      states(std::move(given)),
      formulas_(rule_named(rule.name)),
      gradient_(placeholder("gradient", arithmetic_dtype(states[0].dtype()))),
      ids_(placeholder("ids", DType::Int64)),
      rate_(placeholder("rate", DType::Float64)),
      count_(placeholder("count", DType::Float64)) {
  const TensorType slot = slot_type(formulas_, states[0].type());
  while (states.size() <= formulas_.slots.size()) {
    states.push_back(rule.slot_fill == 0 ? lazy_zeros(slot.shape, slot.dtype)
                                         : Tensor::full(slot.shape, rule.slot_fill, slot.dtype));
  }
  // A missing hyperparameter must show now, and not in the middle of a step.
  if (states[0].elements() > 0) executor_for({}).explain("dense", feeds({}, states[0]));
}

SparseGradient ShardOptimizer::join(std::span<const Operation* const> pushes) const {
  int64_t count = 0;
  for (const Operation* push : pushes) count += std::ssize(push->ids);
  const int64_t width = states[0].shape()[1];
  const int64_t fewest = kSmallestGradient / std::max<int64_t>(width, 1);
  const auto length = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(std::max(count, fewest))));
  const Tensor ids = Tensor::empty({length}, DType::Int64);
  const Tensor rows = Tensor::empty({length, width}, arithmetic_dtype(states[0].dtype()));
  auto next_id = ids.values<int64_t>().begin();
  std::byte* next_row = bytes_of(rows);
  for (const Operation* push : pushes) {
    next_id = std::ranges::copy(push->ids, next_id).out;
    next_row = std::copy_n(push->values.data(), push->values.size(), next_row);
  }
  std::fill(next_id, ids.values<int64_t>().end(), -1);
  return {ids, rows, count};
}

void ShardOptimizer::move_to(std::vector<Tensor> moved) {
  const auto is_same = [](const Tensor& a, const Tensor& b) { return a.data() == b.data() && a.type() == b.type(); };
  if (std::ranges::equal(states, moved, is_same)) return;
  states = std::move(moved);
  programs_.items.clear();
}

bool ShardOptimizer::moves_all_rows() const { return formulas_.moves_all_rows; }

void ShardOptimizer::apply(const ServedStep& step, const Tensor& gradient, const Tensor& ids) {
  if (states[0].elements() == 0) return;
  std::vector<Feed> fed = feeds(step, gradient);
  if (ids.defined()) fed.push_back({ids_, ids});
  executor_for(step).run(ids.defined() ? "rows" : "dense", fed);
}

std::vector<Feed> ShardOptimizer::feeds(const ServedStep& step, const Tensor& gradient) const {
  return {{rate_, Tensor::from(std::vector{step.rate}, {1})},
          {count_, Tensor::from(std::vector{step.count}, {1})},
          {gradient_, gradient}};
}

Executor& ShardOptimizer::executor_for(const ServedStep& step) {
  const auto same = [&](const Program& program) {
    return program.l2reg == step.l2reg && program.weight_decay == step.weight_decay;
  };
  const auto make = [&] {
    auto formula = std::make_shared<Formula>();
    formula->rule = &formulas_;
    formula->hyper = rule.hyper;
    formula->decay = {step.l2reg, step.weight_decay};
    std::vector<Node> variables;
    variables.reserve(states.size());
    for (const Tensor& state : states) {
      variables.push_back(make_variable("shard", {.type = state.type(), .value = state, .borrowed = true}, false, {}));
    }
    const auto update = [&](std::vector<Node> inputs) {
      inputs.insert(inputs.end(), variables.begin(), variables.end());
      auto node = std::make_shared<NodeData>(kShardUpdateOp, std::move(inputs), Attributes{}, Site{});
      node->payload = formula;
      return std::vector{finish(std::move(node))};
    };
    const Executor::Groups groups{{"dense", update({rate_, count_, gradient_})},
                                  {"rows", update({rate_, count_, gradient_, ids_})}};
    return Program{step.l2reg, step.weight_decay, Executor(groups, {.device = cpu(), .seed = 0})};
  };
  return programs_.find_or_add(same, make).executor;
}

}  // namespace hetu::ps
