// The primitives that the runtime carries out itself.
//
// A branch is no subgraph. Values enter it through a switch and leave it through a merge, and whatever depends on a
// switch is skipped unless the decision went its way. The two are each other's gradients.
#pragma once

#include <functional>
#include <span>

#include "graph/operator.h"

namespace hetu {

extern const Primitive kDecide;  ///< Reads one bool on the host.
extern const Primitive kSwitch;  ///< (x, decision): x, if the decision is "side".
extern const Primitive kMerge;   ///< (a, b, decision): a if the decision is true, and otherwise b.

/// See `LoopForm`. It is defined in primitives/loops/loop.cpp, beside its gradient.
extern const Primitive kLoop;

/// These call their node's `HostFunction`. Inputs past the count "inputs" only order them.
extern const Primitive kHostCall;
extern const Primitive kHostCallGradient;

struct HostFunction : Payload {
  using Call = std::function<void(std::span<const Tensor> inputs, std::span<const Tensor> outputs)>;

  Call forward;
  Call backward;  ///< From the inputs, the outputs and their gradients, to the inputs' gradients. It may be empty.
};

Value decide(Value condition);
Value switched(Value x, Value decision, bool side);
Value merge(Value if_true, Value if_false, Value decision);
Values call_host(Graph& graph, const Values& inputs, std::vector<TensorType> types);

/// The inputs that carry data: no decision, and none that only orders.
std::span<const Value> data_inputs(const Instruction& instruction);

/// Finds the innermost branch that each instruction depends on. Guard `2 * d` is the true side of decision `d`, and the
/// next one its false side.
class Guards {
 public:
  static constexpr int kNone = -1;

  /// Instructions come in the graph's order.
  void add(Instruction& instruction);

  int of(const Instruction& instruction) const { return guards_[instruction.index]; }
  int of(Value value) const { return of(*value.producer); }
  int of_decision(const Instruction& decision) const { return first_sides_[decision.index]; }
  int of_side(Value decision, bool side) const { return of_decision(*decision.producer) + (side ? 0 : 1); }
  int count() const { return 2 * static_cast<int>(decisions_.size()); }

  Value decision_of(int guard) const { return decisions_[static_cast<size_t>(guard / 2)].value; }
  static bool side_of(int guard) { return guard % 2 == 0; }

  /// Whether no run takes both.
  bool exclude(int a, int b) const;

 private:
  struct Decision {
    Value value;
    int parent;
    int depth;
  };

  int parent(int guard) const { return decisions_[static_cast<size_t>(guard / 2)].parent; }
  int depth(int guard) const { return guard == kNone ? 0 : decisions_[static_cast<size_t>(guard / 2)].depth; }

  std::vector<int> guards_;       // by instruction
  std::vector<int> first_sides_;  // likewise
  std::vector<Decision> decisions_;
};

}  // namespace hetu
