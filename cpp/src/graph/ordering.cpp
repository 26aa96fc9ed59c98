#include "graph/ordering.h"

#include <utility>

namespace hetu {

Value under_views(Value value) {
  while (value.producer->primitive->kind == PrimitiveKind::View) value = value.operand(0);
  return value;
}

std::vector<size_t> places_of(const Graph& graph) {
  std::vector<size_t> places(graph.capacity());
  for (size_t place = 0; place < graph.order.size(); ++place) places[graph.order[place]->index] = place;
  return places;
}

void restore_order(Graph& graph) {
  std::vector<bool> seen(graph.capacity());
  std::vector<std::pair<Instruction*, size_t>> path;  // each with the count of its inputs that are placed
  const auto visit = [&](Instruction* instruction) {
    if (!seen[instruction->index]) path.emplace_back(instruction, 0);
    seen[instruction->index] = true;
  };
  for (Instruction* next : std::exchange(graph.order, {})) {
    for (visit(next); !path.empty();) {
      auto& [instruction, placed] = path.back();
      if (placed < instruction->inputs.size()) {
        visit(instruction->inputs[placed++].producer);
      } else {
        graph.order.push_back(instruction);
        path.pop_back();
      }
    }
  }
}

}  // namespace hetu
