#include "compile/graph/elementwise_groups.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "primitives/primitives.h"

namespace hetu {
namespace {

// Arithmetic on integers may refuse the run, so it has no place in the commit.
bool is_plain_assignment(const Instruction& instruction) {
  return instruction.is(kCopy) && !instruction.targets.empty() && is_floating(instruction.types[0].dtype) &&
         instruction.types[0].dtype == instruction.inputs[0].dtype();
}

bool fuses(const Instruction& producer, const Instruction& consumer) {
  return is_elementwise(producer) && (is_elementwise(consumer) || is_plain_assignment(consumer));
}

/// For each instruction, the most edges that cannot fuse on any path from it to the end of the graph. Any path between
/// two instructions of one depth fuses all the way, so groups of one depth cannot form a cycle. Counting from the end
/// puts an instruction with its consumers, and keeps parts of the backward pass out of the forward pass.
std::vector<int> depths_of(const Graph& graph) {
  std::vector<int> depths(graph.capacity());
  for (size_t place = graph.order.size(); place-- > 0;) {
    const Instruction& consumer = *graph.order[place];
    for (const Value input : consumer.inputs) {
      int& depth = depths[input.producer->index];
      depth = std::max(depth, depths[consumer.index] + (fuses(*input.producer, consumer) ? 0 : 1));
    }
  }
  return depths;
}

}  // namespace

std::vector<size_t> elementwise_components(const Graph& graph) {
  std::vector<size_t> parents(graph.capacity());
  std::iota(parents.begin(), parents.end(), size_t{0});
  const auto root = [&](size_t index) {
    while (parents[index] != index) index = parents[index] = parents[parents[index]];
    return index;
  };
  const std::vector<int> depths = depths_of(graph);
  std::map<std::tuple<size_t, int, int>, size_t> first_readers;  // by value and depth
  for (const Instruction* consumer : graph.order) {
    for (const Value input : consumer->inputs) {
      const size_t producer = input.producer->index;
      const int depth = depths[consumer->index];
      if (fuses(*input.producer, *consumer) && depths[producer] == depth) {
        parents[root(consumer->index)] = root(producer);
      } else if (is_elementwise(*consumer) && !input.made_by(kFill) && !input.made_by(kBroadcast)) {
        // Readers of one tensor share the pass over it.
        const size_t sibling =
            first_readers.try_emplace({producer, input.output, depth}, consumer->index).first->second;
        parents[root(consumer->index)] = root(sibling);
      }
    }
  }
  for (size_t index = 0; index < parents.size(); ++index) parents[index] = root(index);
  return parents;
}

}  // namespace hetu
