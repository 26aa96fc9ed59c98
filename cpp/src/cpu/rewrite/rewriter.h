// What the fusions of images and of norms share.
#pragma once

#include <algorithm>

#include "graph/rewrite.h"
#include "primitives/primitives.h"

namespace hetu {

inline bool is(const Instruction& instruction, Elementwise function) { return instruction.is(primitive_of(function)); }

/// A rewrite that knows how often each first output is read, and can replace one without its siblings.
class Rewriter {
 public:
  explicit Rewriter(Graph& graph) : graph_(graph), uses_(graph.capacity()), redirections_(graph.capacity()) {
    for (const Instruction* instruction : graph.order) {
      for (const Value input : instruction->inputs) uses_[input.producer->index] += input.output == 0 ? 1 : 0;
    }
  }

  int uses(Value value) const { return uses_[value.producer->index]; }

  /// Those who come to read `from`, a first output, read `to` instead.
  void redirect(Value from, Value to) {
    redirections_.resize(graph_.capacity());
    redirections_[from.producer->index] = to;
  }

  void run(const std::function<Value(Instruction&)>& visit) {
    rewrite(graph_, [&](Instruction& instruction) {
      for (Value& input : instruction.inputs) input = redirected(input);
      const Value replacement = visit(instruction);
      uses_.resize(graph_.capacity());
      redirections_.resize(graph_.capacity());
      if (replacement) uses_[redirected(replacement).producer->index] = uses_[instruction.index];
      return replacement;
    });
    remove_dead(graph_);
  }

 private:
  Value redirected(Value value) const {
    const Value other = redirections_[value.producer->index];
    return other && value.output == 0 ? other : value;
  }

  Graph& graph_;
  std::vector<int> uses_;
  Values redirections_;
};

/// Whether it has elements of its own. A kernel that takes whole images would need a copy of any other value.
inline bool is_whole(Value value) { return !value.made_by(kBroadcast) && !value.made_by(kFill); }

inline bool is_float32_on_cpu(const Instruction& instruction) {
  const auto fits = [](const TensorType& type) { return type.dtype == DType::Float32 && type.shape.elements() > 0; };
  return instruction.origin.device.is_cpu() && fits(instruction.types[0]) &&
         std::ranges::all_of(instruction.inputs, fits, &Value::type);
}

}  // namespace hetu
