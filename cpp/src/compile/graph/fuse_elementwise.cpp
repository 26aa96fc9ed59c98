#include <algorithm>
#include <numeric>
#include <queue>

#include "compile/graph/elementwise_groups.h"
#include "compile/passes.h"
#include "primitives/primitives.h"

namespace hetu {
namespace {

// Bounds a program's registers, and the parameters of a generated kernel.
constexpr size_t kMaxGroupSize = 48;

using Group = std::vector<Instruction*>;

class Fusion {
 public:
  Fusion(Graph& graph, bool merge)
      : graph_(graph), group_of_(graph.capacity()), escapes_(graph.capacity()), fused_(graph.capacity()) {
    std::vector<size_t> alone(graph.capacity());
    std::iota(alone.begin(), alone.end(), size_t{0});
    form_groups(merge ? elementwise_components(graph) : alone);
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
