#include "primitives/cpu_product.h"

#include "core/parallel.h"
#include "primitives/primitives.h"

namespace hetu {

const Primitive kCpuMatmul{.name = "matmul",
                           .flops = [](const Instruction& product) { return kMatmul.flops(product); }};

const Primitive kPackMatrix{"pack_matrix"};

Value pack_matrix(Value b) {
  constexpr int64_t kWidestPanel = 64;
  return emit(kPackMatrix, {b}, {ceil_div(b.shape()[1], kWidestPanel) * kWidestPanel, b.shape()[0]});
}

bool is_plain_product(const Instruction& instruction) {
  return instruction.is(kMatmul) && instruction.inputs.size() == 2 && !instruction.attributes.flag("relu");
}

Product::Product(const Instruction& instruction)
    : origin(instruction.origin),
      type(instruction.types[0]),
      a(instruction.inputs[0]),
      b(instruction.inputs[1]),
      addends(instruction.inputs.begin() + 2, instruction.inputs.end()),
      relu(instruction.attributes.flag("relu")),
      sums_b(instruction.types.size() == 2) {
  if (instruction.is(kMatmul)) return;
  packed = instruction.attributes.flag("packed");
  if (!instruction.attributes.flag("gated")) return;
  gate = addends.back();
  addends.pop_back();
}

bool Product::is(const Instruction& instruction) { return instruction.is(kMatmul) || instruction.is(kCpuMatmul); }

Value Product::emit() const {
  a.graph().origin = origin;
  const Value product = a.graph().emit(kMatmul, {a, b}, {type});
  overwrite(*product.producer);
  return product;
}

void Product::overwrite(Instruction& instruction) const {
  instruction.inputs = {a, b};
  instruction.inputs.insert(instruction.inputs.end(), addends.begin(), addends.end());
  if (gate) instruction.inputs.push_back(gate);
  instruction.types = {type};
  if (sums_b) instruction.types.push_back({type.dtype, {1, type.shape.back()}});
  const bool is_plain = addends.size() < 2 && !gate && !packed && !sums_b;
  instruction.primitive = is_plain ? &kMatmul : &kCpuMatmul;
  instruction.attributes = {{"relu", relu}, {"gated", static_cast<bool>(gate)}, {"packed", packed}};
}

}  // namespace hetu
