#include <algorithm>
#include <bit>
#include <cmath>
#include <optional>
#include <unordered_set>

#include "compile/passes.h"
#include "primitives/primitives.h"

namespace hetu {
namespace {

// Only what double precision, rounded once more, computes exactly as a kernel would.
std::optional<double> evaluate(Elementwise function, double a, double b) {
  switch (function) {
    case Elementwise::Neg: return -a;
    case Elementwise::Add: return a + b;
    case Elementwise::Sub: return a - b;
    case Elementwise::Mul: return a * b;
    case Elementwise::Div: return a / b;
    default: return std::nullopt;
  }
}

/// A small whole or half power as products, which are within a few ulp of it. Otherwise none.
Value power_by_products(Value x, double exponent) {
  const double count = std::fabs(exponent == std::floor(exponent) ? exponent : 2 * exponent);
  if (count != std::floor(count) || count < 1 || count > 8) return {};
  // Unlike a root, a power is positive at -0 and at -inf.
  if (exponent != std::floor(exponent))
    x = sqrt(select(equal(x, fill_like(x, -HUGE_VAL)), fill_like(x, HUGE_VAL), x + 0));
  if (exponent < 0) x = fill_like(x, 1) / x;
  const auto bits = static_cast<unsigned>(count);
  Value power = x;
  for (unsigned bit = std::bit_floor(bits) / 2; bit > 0; bit /= 2) {
    power = power * power;
    if ((bits & bit) != 0) power = power * x;
  }
  return power;
}

Value simplify_elementwise(Instruction& instruction) {
  const Elementwise function = function_of(*instruction.primitive);
  const Value a = instruction.inputs.front();
  const Value b = instruction.inputs.back();
  const std::optional<Scalar> left = constant_of(a);
  const std::optional<Scalar> right = constant_of(b);
  if (left && right && is_floating(a.dtype())) {
    if (const std::optional<double> value = evaluate(function, left->number, right->number))
      return fill_like(a, *value);
  }
  if ((function == Elementwise::Mul || function == Elementwise::Div) && right && right->number == 1) return a;
  if (function == Elementwise::Mul && left && left->number == 1) return b;
  if (function == Elementwise::Neg && a.made_by(*instruction.primitive) && is_floating(a.dtype())) return a.operand(0);
  if (function == Elementwise::Select && left && left->number != 0 && right) return instruction.inputs[1];
  if (function == Elementwise::Pow && right && !left && is_floating(a.dtype()))
    return power_by_products(a, right->number);
  return {};
}

Value simplify_view(Instruction& instruction) {
  const Value input = instruction.inputs.front();
  const Value output = instruction.output();
  if (instruction.is(kIdentity) || instruction.is(kStopGradient)) return input;
  if (const std::optional<Scalar> value = constant_of(input)) return fill_like(output, *value);
  if (!input.made_by(*instruction.primitive)) return {};
  if (instruction.is(kReshape)) return reshape(input.operand(0), output.shape());
  if (instruction.is(kBroadcast)) return broadcast(input.operand(0), output.shape());
  if (!instruction.is(kTranspose)) return {};
  Shape permutation = instruction.attributes.list("permutation");
  for (int64_t& axis : permutation) axis = input.producer->attributes.list("permutation")[axis];
  return transpose(input.operand(0), permutation);
}

Value simplified(Instruction& instruction) {
  if (instruction.primitive->kind == PrimitiveKind::Elementwise) return simplify_elementwise(instruction);
  if (instruction.primitive->kind == PrimitiveKind::View) return simplify_view(instruction);
  // The scalar of a uint64 is its bits, and not its value.
  if (instruction.is(kCopy) && instruction.inputs[0].dtype() != DType::UInt64) {
    if (const std::optional<Scalar> value = constant_of(instruction.inputs[0])) {
      return fill_like(instruction.output(), *value);
    }
  }
  return {};
}

struct Hash {
  size_t operator()(const Instruction* instruction) const {
    size_t hash = combine_hashes(instruction->attributes.hash(), reinterpret_cast<size_t>(instruction->primitive));
    for (const Value input : instruction->inputs) hash = combine_hashes(hash, input.producer->index);
    for (const int64_t extent : instruction->types.front().shape) {
      hash = combine_hashes(hash, static_cast<size_t>(extent));
    }
    return hash;
  }
};

// Feeds, states and random values differ in their attributes, so those of two nodes are never merged.
struct Equal {
  bool operator()(const Instruction* a, const Instruction* b) const {
    return a->primitive == b->primitive && a->inputs == b->inputs && a->types == b->types &&
           a->attributes == b->attributes && a->origin.device == b->origin.device;
  }
};

}  // namespace

void simplify(Graph& graph) {
  std::unordered_set<Instruction*, Hash, Equal> known(graph.order.size());
  rewrite(graph, [&](Instruction& instruction) -> Value {
    if (instruction.has_effect()) return {};
    const Value simpler = simplified(instruction);
    const Value value = simpler ? simpler : instruction.output();
    // Two receives may look alike, and a view that changes nothing leads back to one.
    if (value.producer->has_effect()) return value;
    Instruction* first = *known.insert(value.producer).first;
    return first == &instruction ? Value{} : first->output(value.output);
  });
}

}  // namespace hetu
