#include "compile/passes.h"

namespace hetu {

void decompose(Graph& graph) {
  spell_out(graph, [](const Instruction* instruction) {
    const Primitive& primitive = *instruction->primitive;
    return primitive.decompose != nullptr && !backend_for(instruction->origin.device).has_kernel(primitive);
  });
}

}  // namespace hetu
