#include "cpu/rewrite/fused_norms.h"
#include "cpu/rewrite/rewriter.h"
#include "cpu/rewrite/rewrites.h"

namespace hetu {
namespace {

Value split_batch_norm(Graph& graph, Rewriter& rewriter, const Instruction& norm) {
  std::vector<TensorType> types = norm.types;
  types[0].shape = {3, norm.inputs[0].shape()[1]};
  const Value factors = graph.emit(kBatchStatistics, norm.inputs, types, norm.attributes);
  rewriter.redirect(factors, emit(kNormalise, {norm.inputs[0], factors}, norm.types[0].shape, {{"relu", false}}));
  return factors;
}

Value extend_normalise(const Instruction& norm, const Instruction& next, size_t side) {
  if (norm.attributes.flag("relu")) return {};
  Values inputs = norm.inputs;
  if (is(next, Elementwise::Add) && inputs.size() == 2 && is_whole(next.inputs[1 - side])) {
    inputs.push_back(next.inputs[1 - side]);
  } else if (!is(next, Elementwise::Relu)) {
    return {};
  }
  return emit(kNormalise, std::move(inputs), norm.types[0].shape, {{"relu", is(next, Elementwise::Relu)}});
}

}  // namespace

void fuse_norms(Graph& graph) {
  if (std::ranges::none_of(graph.order, [](const Instruction* i) { return i->is(kBatchNorm); })) return;
  Rewriter rewriter(graph);
  rewriter.run([&](Instruction& instruction) -> Value {
    if (instruction.is(kBatchNorm))
      return is_float32_on_cpu(instruction) ? split_batch_norm(graph, rewriter, instruction) : Value{};
    if (instruction.primitive->kind != PrimitiveKind::Elementwise) return {};
    // The later operand first, so that the earlier one's operands need not wait.
    for (size_t side = instruction.inputs.size(); side-- > 0;) {
      const Value operand = instruction.inputs[side];
      if (rewriter.uses(operand) != 1 || !operand.made_by(kNormalise)) continue;
      graph.origin = operand.producer->origin;
      if (const Value fused = extend_normalise(*operand.producer, instruction, side)) return fused;
    }
    return {};
  });
}

}  // namespace hetu
