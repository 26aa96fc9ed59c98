#include <algorithm>

#include "graph/rewrite.h"
#include "primitives/primitives.h"
#include "rewrite/rewrites.h"

namespace hetu::cuda {

void transpose_pieces(Graph& graph) {
  const std::vector<int> uses = count_uses(graph);
  rewrite(graph, [&](Instruction& view) -> Value {
    if (!view.is(kTranspose) || !view.inputs[0].made_by(kConcat)) return {};
    const Instruction& joined = *view.inputs[0].producer;
    if (joined.origin.device.is_cpu() || joined.index >= uses.size() || uses[joined.index] > 1 || joined.has_effect())
      return {};
    const Shape permutation = view.attributes.list("permutation");
    graph.origin = joined.origin;
    Values pieces;
    for (const Value piece : joined.inputs) pieces.push_back(transpose(piece, permutation));
    const auto axis = std::ranges::find(permutation, joined.attributes.integer("axis")) - permutation.begin();
    return concat(pieces, static_cast<int>(axis));
  });
}

}  // namespace hetu::cuda
