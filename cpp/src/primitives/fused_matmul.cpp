#include "primitives/fused_matmul.h"

#include "primitives/primitives.h"

namespace hetu {

bool is_plain_matmul(const Instruction& instruction) {
  return instruction.is(kMatmul) && instruction.inputs.size() == 2 && !instruction.attributes.flag("relu") &&
         !instruction.attributes.has("gelu");
}

void set_rounding(Instruction& instruction, DType half) { instruction.attributes.add({"rounding", half}); }

DType rounding_of(const Attributes& attributes) {
  return attributes.has("rounding") ? static_cast<DType>(attributes.integer("rounding")) : DType::Float32;
}

FusedMatmul::FusedMatmul(const Instruction& instruction)
    : origin(instruction.origin),
      type(instruction.types[0]),
      a(instruction.inputs[0]),
      b(instruction.inputs[1]),
      addends(instruction.inputs.begin() + 2, instruction.inputs.end()),
      relu(instruction.attributes.flag("relu")),
      packed(instruction.attributes.flag("packed")),
      sums_a(instruction.attributes.has("sums_a")),
      gelu(instruction.attributes.has("gelu")),
      keeps_argument(gelu && instruction.types.size() == 2) {
  sums_b = instruction.types.size() == 2 && !sums_a && !gelu;
  if (!instruction.attributes.flag("gated")) return;
  gate = addends.back();
  addends.pop_back();
}

Value FusedMatmul::emit() const {
  a.graph().origin = origin;
  const Value product = a.graph().emit(kMatmul, {a, b}, {type});
  overwrite(*product.producer);
  return product;
}

void FusedMatmul::overwrite(Instruction& instruction) const {
  instruction.inputs = {a, b};
  instruction.inputs.insert(instruction.inputs.end(), addends.begin(), addends.end());
  if (gate) instruction.inputs.push_back(gate);
  instruction.types = {type};
  if (sums_b) instruction.types.push_back({type.dtype, {1, type.shape.back()}});
  if (sums_a) instruction.types.push_back({type.dtype, {1, type.shape[0]}});
  if (keeps_argument) instruction.types.push_back(type);
  instruction.attributes = {{"relu", relu}, {"gated", static_cast<bool>(gate)}, {"packed", packed}};
  if (sums_a) instruction.attributes.add({"sums_a", true});
  if (gelu) instruction.attributes.add({"gelu", true});
}

}  // namespace hetu
