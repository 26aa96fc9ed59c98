#include "ops/variable.h"

#include "core/first_touch.h"
#include "hetu/ops/variable.h"
#include "primitives/primitives.h"

namespace hetu {
namespace {

constexpr int64_t kNoDType = -1;

const Operator kPlaceholderOp{"placeholder", {.fed = true}, [](Lowering& op) {
  const Value fed = op.take_feed();
  if (fed.type().csr) return fed;
  const int64_t dtype = op.integer("dtype");
  return at_least_1d(cast(fed, dtype == kNoDType ? default_dtype(fed.dtype()) : static_cast<DType>(dtype)));
}};

const Operator kVariableOp{
    "variable", [](Lowering& op) { return op.state(op.node, 0, op.node.states.front().type.value_or(TensorType{})); }};

}  // namespace

bool is_variable(const NodeData& node) { return &node.op == &kVariableOp; }
bool is_placeholder(const NodeData& node) { return &node.op == &kPlaceholderOp; }

Node make_variable(const std::string& name, StateSpec state, bool trainable, const Site& site) {
  auto node = std::make_shared<NodeData>(kVariableOp, std::vector<Node>{}, Attributes{}, site);
  node->given_name = name;
  const bool floating = state.type && is_floating(state.type->dtype);
  if (trainable && floating) state.role = StateSpec::Role::Trainable;
  else if (state.role != StateSpec::Role::Statistic) state.role = StateSpec::Role::Frozen;
  state.device = site.device;
  node->states.push_back(std::move(state));
  return finish(std::move(node));
}

Node placeholder(const std::string& name, std::optional<DType> dtype, const Site& site) {
  const Attributes attributes{{"dtype", dtype ? static_cast<int64_t>(*dtype) : kNoDType}};
  auto node = std::make_shared<NodeData>(kPlaceholderOp, std::vector<Node>{}, attributes, site);
  node->given_name = name;
  return finish(std::move(node));
}

Node variable(const std::string& name, const Tensor& value, bool trainable, std::optional<DType> dtype,
              const Site& site) {
  require_argument(value.defined(), kVariableOp, site, "the value of \"{}\" is undefined", name);
  const Tensor source = value.shape().empty() ? value.reshaped({1}) : value;
  const Tensor copy =
      resident_tensor({dtype.value_or(trainable ? DType::Float32 : default_dtype(value.dtype())), source.shape()});
  copy.copy_from(source);
  return make_variable(name, {.type = copy.type(), .value = copy}, trainable, site);
}

Node variable_like(const std::string& name, const Node& model, bool trainable, std::optional<DType> dtype,
                   const Site& site) {
  require_argument(is_variable(model.data()), kVariableOp, site, "{} has no initial value", model.data());
  StateSpec state = model.data().states.front();
  const TensorType& type = model.data().types.front();
  state.type = TensorType{dtype.value_or(type.dtype), type.shape};
  return make_variable(name, std::move(state), trainable, site);
}

}  // namespace hetu
