#include "ops/variable.h"

#include <algorithm>

#include "core/first_touch.h"
#include "hetu/ops/variable.h"
#include "primitives/primitives.h"

namespace hetu {
namespace {

const Operator kPlaceholderOp{"placeholder", {.fed = true}, [](Lowering& op) {
  const Value fed = op.take_feed();
  const Value shaped = op.has("shape") ? with_declared_shape(fed, op.list("shape")) : fed;
  if (fed.type().csr) return fed;
  const Value value = cast(shaped, op.has("dtype") ? op.choice<DType>("dtype") : default_dtype(fed.dtype()));
  return op.has("shape") ? value : at_least_1d(value);
}};

struct Declaration : Payload {
  Declaration(int64_t model, int64_t original, std::vector<std::string> identifiers)
      : model(model), original(original), identifiers(std::move(identifiers)) {}
  int64_t model;
  int64_t original;
  std::vector<std::string> identifiers;
};

const Declaration* declaration_of(const NodeData& variable) {
  return dynamic_cast<const Declaration*>(variable.payload.get());
}

Shape with_unknowns(Shape declared) {
  std::ranges::replace(declared, int64_t{-1}, kUnknownSize);
  return declared;
}

const Operator kVariableOp{"variable", [](Lowering& op) {
  const StateSpec& state = op.node.states.front();
  if (state.dynamic) op.graph.origin.device = cpu();
  return op.state(op.node, 0, state.type.value_or(TensorType{}));
}};

}  // namespace

Value with_declared_shape(Value x, const Shape& declared) {
  const Shape shape = with_unknowns(declared);
  // The classic constructors make a vector of a scalar.
  if ((shape.empty() && may_match(x.shape(), {1})) || (shape == Shape{1} && x.rank() == 0)) return reshape(x, shape);
  require_shape(may_match(x.shape(), shape), "it got {}, but is declared with the shape {}", x, shape);
  return reshape(x, refined(x.shape(), shape));
}

bool is_variable(const NodeData& node) { return &node.op == &kVariableOp; }
bool is_placeholder(const NodeData& node) { return &node.op == &kPlaceholderOp; }

int64_t original_of(const NodeData& variable) {
  const Declaration* declaration = declaration_of(variable);
  return declaration != nullptr ? declaration->original : variable.id;
}

int64_t declared_as(const NodeData& variable) {
  const Declaration* declaration = declaration_of(variable);
  return declaration != nullptr ? declaration->model : variable.id;
}

std::vector<std::string> identifiers_of(const NodeData& variable) {
  const Declaration* declaration = declaration_of(variable);
  return declaration != nullptr ? declaration->identifiers : std::vector<std::string>();
}

void identify(NodeData& variable, std::vector<std::string> identifiers) {
  require_value(is_variable(variable), "{} is no variable", variable);
  variable.payload =
      std::make_shared<Declaration>(declared_as(variable), original_of(variable), std::move(identifiers));
}

Node make_variable(const std::string& name, StateSpec state, bool trainable, const Site& site,
                   std::shared_ptr<const Payload> payload) {
  auto node = std::make_shared<NodeData>(kVariableOp, std::vector<Node>{}, Attributes{}, site);
  node->given_name = name;
  node->payload = std::move(payload);
  const bool floating = state.type && is_floating(state.type->dtype);
  if (trainable && floating) state.role = StateSpec::Role::Trainable;
  else if (state.role != StateSpec::Role::Statistic && state.role != StateSpec::Role::Constant)
    state.role = StateSpec::Role::Frozen;
  state.device = state.dynamic ? cpu() : site.device;
  require_argument(state.dynamic.has_value() == has_dynamic_rows(state.type.value_or(TensorType{})), kVariableOp, site,
                   "only a dynamic table has {} rows", kDynamicRows);
  if (state.dynamic) check_options(*state.dynamic);
  node->states.push_back(std::move(state));
  return finish(std::move(node));
}

Node placeholder(const std::string& name, std::optional<DType> dtype, const Site& site) {
  return shaped_placeholder(name, std::nullopt, dtype, site);
}

Node shaped_placeholder(const std::string& name, std::optional<Shape> shape, std::optional<DType> dtype,
                        const Site& site) {
  auto node = std::make_shared<NodeData>(kPlaceholderOp, std::vector<Node>{}, Attributes{}, site);
  node->given_name = name;
  if (dtype) node->attributes.add({"dtype", *dtype});
  if (shape) {
    std::ranges::replace(*shape, kUnknownSize, int64_t{-1});
    require_argument(std::ranges::all_of(*shape, [](int64_t size) { return size >= -1; }), kPlaceholderOp, site,
                     "the shape {} of \"{}\" has a negative size", *shape, name);
    node->attributes.add({"shape", *shape});
    node->types = {{dtype.value_or(DType::Float32), with_unknowns(*shape)}};
    node->guesses_dtype = !dtype;
  }
  return finish(std::move(node));
}

Node constant_op(const Tensor& value, const Site& site) {
  require_argument(value.defined(), kVariableOp, site, "the value of a constant is undefined");
  const Tensor copy = value.copy_to(cpu());
  return make_variable("constant", {.role = StateSpec::Role::Constant, .type = copy.type(), .value = copy}, false,
                       site);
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

Node variable_copy(const std::string& name, const Node& model, bool trainable, const Site& site) {
  require_argument(is_variable(model.data()), kVariableOp, site, "{} has no initial value", model.data());
  return make_variable(
      name, model.data().states.front(), trainable, site,
      std::make_shared<Declaration>(model.id(), original_of(model.data()), identifiers_of(model.data())));
}

}  // namespace hetu
