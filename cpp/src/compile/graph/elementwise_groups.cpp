#include "compile/graph/elementwise_groups.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <utility>

#include "graph/ordering.h"
#include "primitives/distributed/communication.h"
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
  // Where workers share an update out, the gather of the variable parts it from the end, but the slots belong with it.
  const auto is_of_optimizer = [](const Instruction* each) { return each->origin.node->op.traits.optimizes; };
  if (std::ranges::none_of(graph.order,
                           [&](const auto* each) { return each->is(kAllGather) && is_of_optimizer(each); }))
    return depths;
  for (const Instruction* write : graph.order) {
    if (is_plain_assignment(*write) && is_of_optimizer(write) && write->types[0].shape.rank() > 0 &&
        is_elementwise(*write->inputs[0].producer)) {
      depths[write->index] = depths[write->inputs[0].producer->index];
    }
  }
  return depths;
}

/// Lets a component join one that runs a little earlier, if both read the last kernel's result that it waits for. The
/// gradients of a product's two factors are such a pair.
void join_near_siblings(const Graph& graph, std::vector<int> depths, std::vector<size_t>& components) {
  constexpr int kFarthest = 8;
  constexpr int64_t kLeastElements = 1 << 14;
  std::map<size_t, std::vector<const Instruction*>> members;
  std::map<std::pair<size_t, int>, const Instruction*> first_readers;  // the deepest of each value
  for (const Instruction* instruction : graph.order) {
    const bool may_fuse = is_elementwise(*instruction) || is_plain_assignment(*instruction);
    if (!may_fuse || instruction->types[0].shape.elements() < kLeastElements) continue;
    members[components[instruction->index]].push_back(instruction);
    for (const Value input : instruction->inputs) {
      if (input.made_by(kFill) || input.made_by(kBroadcast)) continue;
      const Instruction*& first = first_readers[{input.producer->index, input.output}];
      if (first == nullptr || depths[first->index] < depths[instruction->index]) first = instruction;
    }
  }
  const auto writes_state = [&](size_t component) {
    return std::ranges::any_of(members[component], &Instruction::has_effect);
  };
  for (auto& [component, group] : members) {
    Values inputs;
    for (const Instruction* member : group) {
      std::ranges::copy_if(member->inputs, std::back_inserter(inputs), [&, own = component](Value input) {
        return components[input.producer->index] != own &&
               under_views(input).producer->primitive->kind != PrimitiveKind::Source;
      });
    }
    if (inputs.empty() || writes_state(component)) continue;
    const auto depth_of = [&](Value input) { return depths[under_views(input).producer->index]; };
    const Value last = std::ranges::min(
        inputs, {}, [&](Value input) { return std::pair(is_elementwise(*input.producer), depth_of(input)); });
    const auto reader = first_readers.find({last.producer->index, last.output});
    if (reader == first_readers.end()) continue;
    const int depth = depths[reader->second->index];
    const int rise = depth - depths[group.front()->index];
    const size_t sibling = components[reader->second->index];
    // Then no path leads from the sibling to it by way of a third.
    const auto is_ready = [&](Value input) {
      return depth_of(input) > depth || components[input.producer->index] == sibling;
    };
    if (rise <= 0 || rise > kFarthest || !std::ranges::all_of(inputs, is_ready) || writes_state(sibling)) continue;
    for (const Instruction* member : std::exchange(group, {})) {
      depths[member->index] = depth;
      components[member->index] = sibling;
      members[sibling].push_back(member);
    }
  }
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
  join_near_siblings(graph, depths, parents);
  return parents;
}

}  // namespace hetu
