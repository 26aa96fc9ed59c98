#include "graph/autodiff.h"

#include <algorithm>

#include "graph/operator.h"

namespace hetu {
namespace {

// Before any pass has run, an instruction's index is its place in the order.
class Backpropagation {
 public:
  Backpropagation(Graph& graph, const Values& targets, GradientSum sum) : graph_(graph), sum_(sum) {
    first_ = graph.order.size();
    for (const Value target : targets) first_ = std::min(first_, target.producer->index);
    entries_.resize(graph.order.size() - first_);
    for (const Value target : targets) entry(target).active = true;
    for (size_t i = 0; i < entries_.size(); ++i) {
      Instruction& instruction = *graph.order[first_ + i];
      entries_[i].propagates = instruction.primitive->gradient != no_gradient &&
                               is_floating(instruction.types.front().dtype) &&
                               std::ranges::any_of(instruction.inputs, [&](Value input) { return active(input); });
      entries_[i].active |= entries_[i].propagates;
    }
  }

  void add(Value value, Value gradient) {
    if (!gradient || !active(value)) return;
    Entry& to = entry(value);
    require(!to.propagates || value.producer->primitive->gradient != nullptr, ErrorKind::Value,
            "{} has no second derivative", *value.producer->origin.node);
    // Whole terms are added at once, so that none has to be kept for long.
    if (gradient.producer->primitive->kind == PrimitiveKind::Partial) to.partial_terms.push_back(gradient);
    else to.whole = to.whole ? sum_({to.whole, gradient}) : gradient;
  }

  void run() {
    for (size_t i = entries_.size(); i-- > 0;) {
      Instruction& instruction = *graph_.order[first_ + i];
      Entry& current = entries_[i];
      graph_.origin = instruction.origin;
      if (!current.partial_terms.empty()) {
        const Value partial = sum_(current.partial_terms);
        current.whole = current.whole ? sum_({current.whole, partial}) : partial;
      }
      if (current.whole && current.propagates) propagate(instruction, current.whole);
    }
  }

  Value gradient_of(Value target) {
    const Value gradient = entry(target).whole;
    return gradient ? gradient : fill_like(target, 0);
  }

 private:
  struct Entry {
    bool active = false;      // it is a target, or depends on one
    bool propagates = false;  // one of its inputs is active
    Value whole;
    Values partial_terms;
  };

  Entry& entry(Value value) { return entries_[value.producer->index - first_]; }
  bool active(Value value) { return value.producer->index >= first_ && entry(value).active; }

  void propagate(Instruction& instruction, Value gradient) {
    // A row-sparse gradient turns dense when it flows on.
    if (!instruction.is(kIdentity)) {
      if (gradient.producer->primitive->row_sparse) gradient = identity(gradient);
      gradient = cast(gradient, instruction.output().dtype());
    }
    const Values gradients =
        instruction.primitive->gradient({instruction.inputs, instruction.attributes, instruction.output(), gradient});
    for (size_t i = 0; i < gradients.size(); ++i) add(instruction.inputs[i], gradients[i]);
  }

  Graph& graph_;
  GradientSum sum_;
  size_t first_ = 0;
  std::vector<Entry> entries_;
};

}  // namespace

Values backpropagate(const Values& outputs, const Values& seeds, const Values& targets, GradientSum sum) {
  Graph& graph = outputs.front().graph();
  const Origin origin = graph.origin;
  Backpropagation pass(graph, targets, sum);
  for (size_t i = 0; i < outputs.size(); ++i) pass.add(outputs[i], seeds[i]);
  pass.run();
  graph.origin = origin;
  Values gradients;
  for (const Value target : targets) gradients.push_back(pass.gradient_of(target));
  return gradients;
}

}  // namespace hetu
