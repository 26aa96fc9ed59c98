#include "cpu/rewrite/exact_convolutions.h"

#include <algorithm>
#include <ranges>

#include "graph/ordering.h"
#include "primitives/primitives.h"

namespace hetu {
namespace {

/// How far back from a value its convolutions have to be exact.
enum class Reach : uint8_t {
  None,
  Linear,  ///< Through moves, sums and factors. So the activations of a trained network end it.
  Any,     ///< Through all but products of matrices.
};

bool is_any_of(const Instruction& instruction, std::initializer_list<Elementwise> functions) {
  return std::ranges::any_of(functions, [&](Elementwise function) { return instruction.is(primitive_of(function)); });
}

bool is_convolution(const Instruction& instruction) {
  return instruction.is(kConv) || instruction.is(kConvDataGradient) || instruction.is(kConvFilterGradient);
}

bool is_linear(const Instruction& instruction) {
  using enum Elementwise;
  const PrimitiveKind kind = instruction.primitive->kind;
  if (kind == PrimitiveKind::Elementwise) return is_any_of(instruction, {Neg, Add, Sub, Mul, Div});
  return kind != PrimitiveKind::Kernel || instruction.is(kCopy) || instruction.is(kConcat) || instruction.is(kSum) ||
         instruction.is(kAvgPool) || instruction.is(kGatherRows);
}

/// Whether it holds no weights that anything may train, as the filters of image processing do not.
bool is_fixed(Value filter) {
  const Instruction& source = *under_views(filter).producer;
  if (!source.is(kState)) return source.primitive->kind == PrimitiveKind::Source;
  const NodeData* owner = source.origin.node;
  return owner == nullptr || std::ranges::count(owner->states, StateSpec::Role::Trainable, &StateSpec::role) == 0;
}

/// What `reader` itself asks of an input. Activations such as the leaky ReLU compare too, but are continuous, which
/// shows in their nodes' having gradients.
Reach demand_of(const Instruction& reader, size_t input) {
  using enum Elementwise;
  const NodeData* node = reader.origin.node;
  if (node == nullptr || node->op.traits.optimizes || reader.types.empty()) return Reach::None;
  const bool compares = is_any_of(reader, {Less, LessEqual, Equal}) || (is_any_of(reader, {Select}) && input == 0);
  const bool rounds = is_any_of(reader, {Floor, Round, Fmod}) ||
                      (is_floating(reader.inputs[input].dtype()) && !is_floating(reader.types[0].dtype));
  if (rounds || (compares && node->op.traits.no_gradient.contains(0))) return Reach::Any;
  // A comparison that `simplify` has merged with an activation's.
  const Instruction& operand = *reader.inputs[input].producer;
  if (is_any_of(operand, {Less, LessEqual, Equal}) && operand.origin.node != node &&
      !operand.origin.node->op.traits.optimizes) {
    return Reach::Any;
  }
  // The count of a window's valid pixels, as a partial convolution divides by.
  return is_any_of(reader, {Div}) && input == 1 ? Reach::Linear : Reach::None;
}

/// What it passes on to its inputs, of the `reach` that its results have.
Reach passed_on(const Instruction& instruction, Reach reach) {
  if (reach == Reach::None) return reach;
  if (is_convolution(instruction)) return is_fixed(instruction.inputs[1]) ? Reach::Any : Reach::Linear;
  if (instruction.primitive->precision == PrecisionClass::Half) return Reach::None;
  return reach == Reach::Any || is_linear(instruction) ? reach : Reach::None;
}

}  // namespace

std::vector<bool> find_exact_convolutions(const Graph& graph) {
  std::vector<Reach> reaches(graph.capacity());
  std::vector<bool> exact(graph.capacity());
  for (const Instruction* instruction : std::views::reverse(graph.order)) {
    exact[instruction->index] = reaches[instruction->index] != Reach::None && is_convolution(*instruction);
    const Reach inherited = passed_on(*instruction, reaches[instruction->index]);
    for (size_t i = 0; i < instruction->inputs.size(); ++i) {
      Reach& reach = reaches[instruction->inputs[i].producer->index];
      reach = std::max({reach, inherited, demand_of(*instruction, i)});
    }
  }
  return exact;
}

}  // namespace hetu
