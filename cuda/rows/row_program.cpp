#include "rows/row_program.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "graph/basic_primitives.h"

namespace hetu::gpu_kernels {
namespace {

// A thread stores only the elements that it has itself read for the last time.
bool is_full_input(const Instruction& instruction, size_t input) {
  return RowProgram::from_attributes(instruction.attributes).inputs[input] == RowRole::Full;
}

}  // namespace

const Primitive kRowProgram{"row_program", PrimitiveKind::Kernel, kNoGradientRule, unsharded,
                            kMemoryBound,  PrecisionClass::Full,  is_full_input};

RowSpace row_space_of(const TensorType& type) {
  return {type.shape.slice(0, type.shape.rank() - 1).elements(), type.shape.back(), arithmetic_dtype(type.dtype)};
}

int RowProgram::add(const RowNode& node) {
  const auto number = static_cast<int>(std::ranges::find(nodes, node) - nodes.begin());
  if (number == size()) nodes.push_back(node);
  return number;
}

int RowProgram::add_input(RowRole role) {
  inputs.push_back(role);
  return add({RowNode::Kind::Input, std::ssize(inputs) - 1});
}

int RowProgram::add_constant(double number) { return add({RowNode::Kind::Constant, std::bit_cast<int64_t>(number)}); }

int RowProgram::add_rounding(int node, DType dtype) {
  if (dtype == space.dtype || dtype == DType::Float64) return node;
  return add({RowNode::Kind::Round, static_cast<int64_t>(dtype), {node, -1, -1}});
}

std::vector<size_t> RowProgram::prune() {
  std::vector<bool> needed(nodes.size());
  for (const Output& output : outputs) needed[static_cast<size_t>(output.node)] = true;
  for (size_t i = nodes.size(); i-- > 0;) {
    for (const int operand : nodes[i].operands) {
      if (needed[i] && operand >= 0) needed[static_cast<size_t>(operand)] = true;
    }
  }
  const std::vector<RowRole> roles = std::exchange(inputs, {});
  std::vector<size_t> kept;
  std::vector<int> numbers;
  for (RowNode node : std::exchange(nodes, {})) {
    if (!needed[numbers.size()]) {
      numbers.push_back(-1);
    } else if (node.kind == RowNode::Kind::Input) {
      numbers.push_back(add_input(roles[kept.emplace_back(static_cast<size_t>(node.detail))]));
    } else {
      for (int& operand : node.operands) operand = operand < 0 ? -1 : numbers[static_cast<size_t>(operand)];
      numbers.push_back(add(node));
    }
  }
  for (Output& output : outputs) output.node = numbers[static_cast<size_t>(output.node)];
  return kept;
}

Attributes RowProgram::to_attributes() const {
  Attributes attributes{{"rows", space.rows}, {"width", space.width}, {"dtype", space.dtype}};
  for (const RowRole role : inputs) attributes.add({"input", role});
  for (const auto& [kind, detail, operands] : nodes)
    attributes.add({"node", Shape{static_cast<int64_t>(kind), detail, operands[0], operands[1], operands[2]}});
  for (const auto& [node, role] : outputs) attributes.add({"output", Shape{node, static_cast<int64_t>(role)}});
  return attributes;
}

RowProgram RowProgram::from_attributes(const Attributes& attributes) {
  RowProgram program{
      {attributes.integer("rows"), attributes.integer("width"), static_cast<DType>(attributes.integer("dtype"))}};
  for (const auto& [name, value] : attributes.entries()) {
    const Shape* list = std::get_if<Shape>(&value);
    const auto item = [&](int i) { return static_cast<int>((*list)[i]); };
    if (name == "input") program.inputs.push_back(static_cast<RowRole>(std::get<int64_t>(value)));
    if (name == "node")
      program.nodes.push_back({static_cast<RowNode::Kind>(item(0)), (*list)[1], {item(2), item(3), item(4)}});
    if (name == "output") program.outputs.push_back({item(0), static_cast<RowRole>(item(1))});
  }
  return program;
}

}  // namespace hetu::gpu_kernels
