#include "compile/passes.h"
#include "ops/primitives.h"

namespace hetu {

// A product has to clear its output first. It may as well start from a bias, a residual, or the gradient so far.
void fold_additions(Graph& graph) {
  const std::vector<int> uses = count_uses(graph);
  const auto can_accumulate = [&](Value value) {
    return value.made_by(kMatmul) && value.producer->inputs.size() == 2 && uses[value.producer->index] == 1;
  };
  rewrite(graph, [&](Instruction& instruction) -> Value {
    if (!instruction.is(primitive_of(Elementwise::Add))) return {};
    // The later product, so that the earlier one's operands need not wait.
    Value product = instruction.inputs[1];
    Value addend = instruction.inputs[0];
    if (!can_accumulate(product)) std::swap(product, addend);
    if (!can_accumulate(product)) return {};
    graph.origin = product.producer->origin;
    return emit(kMatmul, {product.operand(0), product.operand(1), addend}, product.shape());
  });
}

}  // namespace hetu
