#include "graph/print.h"

#include "graph/operator.h"

namespace hetu {
namespace {

std::string value_text(Value value) {
  if (!value) return "-";
  return value.output == 0 ? message("%{}", value.producer->index)
                           : message("%{}.{}", value.producer->index, value.output);
}

}  // namespace

std::string to_text(const Instruction& instruction) {
  std::string text = message("%{} = {}({})", instruction.index, instruction.primitive->name,
                             comma_separated(instruction.inputs, value_text));
  for (const Attributes::Entry& entry : instruction.attributes.entries()) {
    text += std::visit([&](const auto& value) { return message(" {}={}", entry.name, value); }, entry.value);
  }
  if (!instruction.types.empty()) text += ": " + comma_separated(instruction.types, std::mem_fn(&TensorType::str));
  if (!instruction.targets.empty()) text += " into " + comma_separated(instruction.targets, value_text);
  text += message(" on {}", instruction.origin.device);
  return instruction.origin.node != nullptr ? message("{}, for {}", text, *instruction.origin.node) : text;
}

std::string to_text(const Graph& graph) {
  std::string text;
  for (const Instruction* instruction : graph.order) text += to_text(*instruction) + "\n";
  return text;
}

}  // namespace hetu
