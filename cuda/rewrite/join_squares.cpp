#include <utility>

#include "graph/rewrite.h"
#include "primitives/precision/precision.h"
#include "primitives/primitives.h"
#include "rewrite/rewrites.h"

namespace hetu::cuda {

void join_squares(Graph& graph) {
  std::vector<int> uses = count_uses(graph);
  const auto squares_in = [](Value term) -> Instruction* {
    if (term.made_by(kReshape)) term = term.operand(0);
    return term.made_by(kSumSquares) ? term.producer : nullptr;
  };
  rewrite(graph, [&](Instruction& sum) -> Value {
    if (!sum.is(primitive_of(Elementwise::Add)) || sum.origin.device.is_cpu()) return {};
    Instruction* first = squares_in(sum.inputs[0]);
    const Instruction* second = squares_in(sum.inputs[1]);
    if (first == nullptr || second == nullptr) return {};
    // The list grows with each term, so it is not copied if nothing else reads it.
    const bool is_last_use = uses[first->index] == 1 && uses[sum.inputs[0].producer->index] == 1 && first != second;
    Values inputs = is_last_use ? std::exchange(first->inputs, {}) : first->inputs;
    inputs.insert(inputs.end(), second->inputs.begin(), second->inputs.end());
    const Value joined = graph.emit(kSumSquares, std::move(inputs), sum.types);
    uses.resize(graph.capacity());
    uses[joined.producer->index] = uses[sum.index];
    return joined;
  });
}

}  // namespace hetu::cuda
