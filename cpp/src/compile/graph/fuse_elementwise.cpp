#include <algorithm>
#include <map>
#include <numeric>
#include <queue>

#include "compile/passes.h"
#include "primitives/primitives.h"

namespace hetu {
namespace {

// Bounds a program's registers, and the parameters of a generated kernel.
constexpr size_t kMaxGroupSize = 48;

using Group = std::vector<Instruction*>;

bool is_elementwise(const Instruction& instruction) {
  return instruction.primitive->kind == PrimitiveKind::Elementwise;
}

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

/// For each instruction, an index that it shares with those that it fuses with.
std::vector<size_t> components_of(const Graph& graph, bool merge) {
  std::vector<size_t> parents(graph.capacity());
  std::iota(parents.begin(), parents.end(), size_t{0});
  if (!merge) return parents;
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

class Fusion {
 public:
  Fusion(Graph& graph, bool merge)
      : graph_(graph), group_of_(graph.capacity()), escapes_(graph.capacity()), fused_(graph.capacity()) {
    form_groups(components_of(graph, merge));
  }

  void run() {
    const std::vector<size_t> order = schedule();
    graph_.order.clear();
    for (const size_t group : order) emit_group(groups_[group]);
  }

 private:
  // Every instruction is in a group, most of them alone. A large component is cut into consecutive runs.
  void form_groups(const std::vector<size_t>& components) {
    constexpr size_t kNone = ~size_t{0};
    std::vector<size_t> open_group(components.size(), kNone);
    for (size_t place = 0; place < graph_.order.size(); ++place) {
      Instruction* instruction = graph_.order[place];
      size_t& group = open_group[components[instruction->index]];
      if (group == kNone || groups_[group].size() == kMaxGroupSize) {
        group = groups_.size();
        groups_.emplace_back();
        last_places_.push_back(0);
      }
      groups_[group].push_back(instruction);
      last_places_[group] = place;
      group_of_[instruction->index] = group;
    }
  }

  /// The groups, each after its inputs, and otherwise where its last instruction stood.
  std::vector<size_t> schedule() {
    std::vector<std::vector<size_t>> consumers(groups_.size());
    std::vector<int> missing(groups_.size());
    for (const Instruction* instruction : graph_.order) {
      const size_t group = group_of_[instruction->index];
      for (const Value input : instruction->inputs) {
        if (group_of_[input.producer->index] == group) continue;
        escapes_[input.producer->index] = true;
        consumers[group_of_[input.producer->index]].push_back(group);
        ++missing[group];
      }
    }
    const auto later = [&](size_t a, size_t b) { return last_places_[a] > last_places_[b]; };
    std::priority_queue<size_t, std::vector<size_t>, decltype(later)> ready(later);
    for (size_t group = 0; group < groups_.size(); ++group) {
      if (missing[group] == 0) ready.push(group);
    }
    std::vector<size_t> order;
    while (!ready.empty()) {
      order.push_back(ready.top());
      ready.pop();
      for (const size_t consumer : consumers[order.back()]) {
        if (--missing[consumer] == 0) ready.push(consumer);
      }
    }
    return order;
  }

  Value current(Value value) const { return fused_[value.producer->index] ? fused_[value.producer->index] : value; }

  void emit_group(const Group& group) {
    Instruction& first = *group.front();
    if (is_elementwise(first) || group.size() > 1) {
      emit_program(group);
      return;
    }
    for (Value& input : first.inputs) input = current(input);
    graph_.order.push_back(&first);
  }

  /// What the group reads: its inputs, then its constants.
  Values operands_of(const Group& group, Program& program) const {
    Values inputs;
    Values constants;
    for (const Instruction* instruction : group) {
      for (const Value input : instruction->inputs) {
        Values& list = input.made_by(kFill) ? constants : inputs;
        const bool inside = group_of_[input.producer->index] == group_of_[instruction->index];
        if (!inside && std::ranges::find(list, input) == list.end()) list.push_back(input);
      }
    }
    program.inputs = static_cast<int>(inputs.size());
    for (const Value constant : constants) program.constants.push_back(constant.producer->attributes.scalar("value"));
    inputs.insert(inputs.end(), constants.begin(), constants.end());
    return inputs;
  }

  void emit_program(const Group& group) {
    auto program = std::make_shared<Program>();
    program->dtype = group.front()->types[0].dtype;
    Values numbered = operands_of(group, *program);
    const auto number_of = [&](Value value) {
      return static_cast<int>(std::ranges::find(numbered, value) - numbered.begin());
    };
    Group exported;
    Values targets;
    for (Instruction* instruction : group) {
      if (is_elementwise(*instruction)) {
        Program::Operation operation{function_of(*instruction->primitive), {-1, -1, -1}};
        std::ranges::transform(instruction->inputs, operation.operands.begin(), number_of);
        if (instruction->attributes.has("checked")) operation.checked_for = instruction->origin.node;
        program->operations.push_back(operation);
        numbered.push_back(instruction->output());
      }
      if (!escapes_[instruction->index] && !instruction->has_effect()) continue;
      program->outputs.push_back(number_of(instruction->has_effect() ? instruction->inputs[0] : instruction->output()));
      targets.push_back(instruction->has_effect() ? instruction->targets[0] : Value{});
      exported.push_back(instruction);
    }

    Values inputs(numbered.begin(), numbered.begin() + program->inputs);
    for (Value& input : inputs) input = current(input);
    graph_.origin = group.back()->origin;
    const bool checked = std::ranges::any_of(program->operations, &Program::Operation::checked_for);
    Instruction& fused = *graph_
                              .emit(checked ? kCheckedFused : kFused, std::move(inputs),
                                    std::vector(exported.size(), group.front()->types[0]))
                              .producer;
    fused.program = std::move(program);
    if (std::ranges::any_of(exported, &Instruction::has_effect)) fused.targets = std::move(targets);
    for (size_t i = 0; i < exported.size(); ++i) fused_[exported[i]->index] = fused.output(static_cast<int>(i));
  }

  Graph& graph_;
  std::vector<Group> groups_;
  std::vector<size_t> last_places_;
  std::vector<size_t> group_of_;
  std::vector<bool> escapes_;
  Values fused_;
};

}  // namespace

void fuse_elementwise(Graph& graph, bool merge) { Fusion(graph, merge).run(); }

}  // namespace hetu
