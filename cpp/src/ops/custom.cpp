#include "hetu/ops/custom.h"

#include <cstring>

#include "graph/control_primitives.h"
#include "graph/lowering.h"
#include "graph/outputs.h"

namespace hetu {

struct CustomDefinition : HostFunction {
  OperatorDefinition given;
};

namespace {

const Operator kCustomOp{"custom", {.exact = kAllInputs, .effect = true}, [](Lowering& op) {
  const OperatorDefinition& given = static_cast<const CustomDefinition&>(*op.node.payload).given;
  std::vector<TensorType> types;
  for (const Value input : op.inputs()) types.push_back(input.type());
  try {
    types = given.infer ? given.infer(types) : std::vector{types.front()};
  } catch (const std::exception&) {
    if (std::ranges::all_of(op.inputs(), &Shape::is_known, &Value::shape)) throw;
    throw Undecided{};
  }
  require(types.size() == given.outputs, ErrorKind::Value, "it has {} outputs, but got {} types for them",
          given.outputs, types.size());
  for (const TensorType& type : types) require(!type.csr, ErrorKind::Type, "its output cannot be {}", type);
  const Values outputs = call_host(op.graph, op.inputs(), std::move(types));
  op.more_outputs.assign(outputs.begin() + 1, outputs.end());
  return outputs.front();
}};

}  // namespace

struct CustomOperator::Functions : CustomDefinition {};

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

}  // namespace hetu
