#include "hetu/ops/custom.h"

#include <cstring>

#include "core/driver.h"
#include "graph/control_primitives.h"
#include "graph/lowering.h"
#include "graph/outputs.h"
#include "hetu/core/communicator.h"

namespace hetu {
namespace {

struct Definition : HostFunction {
  OperatorDefinition given;
};

const Operator kCustomOp{"custom", {.exact = kAllInputs}, [](Lowering& op) {
  const OperatorDefinition& given = static_cast<const Definition&>(*op.node.payload).given;
  std::vector<TensorType> types;
  for (const Value input : op.inputs()) types.push_back(input.type());
  types = given.infer ? given.infer(types) : std::vector{types.front()};
  require(types.size() == given.outputs, ErrorKind::Value, "it has {} outputs, but got {} types for them",
          given.outputs, types.size());
  for (const TensorType& type : types) require(!type.csr, ErrorKind::Type, "its output cannot be {}", type);
  const Values outputs = call_host(op.graph, op.inputs(), std::move(types));
  op.more_outputs.assign(outputs.begin() + 1, outputs.end());
  return outputs.front();
}};

// The node's device reaches the function as the first input.
Value lower_lifecycle(Lowering& op) {
  const Device device = op.graph.origin.device;
  const auto number = [&](int value) { return fill(op.graph, {DType::Int32, {}}, value); };
  return call_host(op.graph, {number(device.is_cpu() ? -1 : device.index)}, {{DType::Float32, {1}}}).front();
}

const Operator kSystemInitOp{"system_init", lower_lifecycle};
const Operator kSystemShutdownOp{"system_shutdown", lower_lifecycle};

Node lifecycle_node(const Operator& op, void (*act)(Driver&), const Site& site) {
  auto function = std::make_shared<HostFunction>();
  function->forward = [act](std::span<const Tensor> inputs, std::span<const Tensor> outputs) {
    const int index = inputs[0].values<int32_t>()[0];
    act(driver_for(index < 0 ? cpu() : gpu(index)));
    outputs[0].values<float>()[0] = 0;
  };
  auto node = std::make_shared<NodeData>(op, std::vector<Node>{}, Attributes{}, site);
  node->payload = std::move(function);
  return finish(std::move(node));
}

}  // namespace

struct CustomOperator::Functions : Definition {};

CustomOperator register_operator(OperatorDefinition definition) {
  require(definition.forward != nullptr && definition.outputs > 0, ErrorKind::Value,
          "the operator \"{}\" needs a forward function and at least one output", definition.name);
  auto functions = std::make_shared<CustomOperator::Functions>();
  const OperatorDefinition& given = functions->given = std::move(definition);
  functions->forward = given.forward;
  if (given.backward) {
    functions->backward = [&given](std::span<const Tensor> known, std::span<const Tensor> gradients) {
      for (const Tensor& gradient : gradients) {
        if (gradient.bytes() > 0) std::memset(gradient.data(), 0, gradient.bytes());
      }
      given.backward(known.first(gradients.size()), known.subspan(gradients.size(), given.outputs),
                     known.last(given.outputs), gradients);
    };
  }
  CustomOperator result;
  result.functions_ = std::move(functions);
  return result;
}

std::vector<Node> CustomOperator::operator()(const std::vector<Node>& inputs, const Site& site) const {
  require_argument(functions_ != nullptr, kCustomOp, site, "the operator did not come from register_operator");
  require_argument(!inputs.empty(), kCustomOp, site, "\"{}\" needs at least one input", functions_->given.name);
  auto node = std::make_shared<NodeData>(kCustomOp, inputs, Attributes{}, site);
  node->given_name = functions_->given.name;
  node->payload = functions_;
  return outputs_of(finish(std::move(node)), functions_->given.outputs, site);
}

Node system_init_op(const Site& site) {
  return lifecycle_node(kSystemInitOp, [](Driver& driver) {
    Communicator::world();
    driver.create_stream()->synchronize();
  }, site);
}

Node system_shutdown_op(const Site& site) {
  return lifecycle_node(kSystemShutdownOp, [](Driver& driver) {
    flush_messages();
    driver.memory().release_cache();
  }, site);
}

}  // namespace hetu
