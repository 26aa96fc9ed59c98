// Carries the split of one value to all the instructions that can keep it, forward and backward.
#pragma once

#include "graph/control_primitives.h"
#include "parallel/division.h"

namespace hetu {

/// The FLOPs of its products, also those within a loop.
double work_of(const Instruction& instruction);

/// The read of a weight that `value` is a view or a cast of, or null.
const Instruction* weight_under(Value value);

class Propagation {
 public:
  /// What one split has reached.
  struct Spread {
    MeshAxis over;
    std::vector<const Instruction*> cut;
    std::vector<std::pair<const Instruction*, Split>> weights;
    double flops = 0;
    bool gave_up = false;
  };

  struct Reach {
    enum class GivingUp : uint8_t { Never, AtReshapes, AtObstacles };

    GivingUp giving_up = GivingUp::Never;

    /// Whether it goes on behind an instruction that cannot be cut, where that keeps the leading axes.
    bool leaps = false;

    /// If set, it keeps to the instructions of that node, and to views.
    const NodeData* node = nullptr;
  };

  explicit Propagation(const Graph& graph);

  Spread spread(Value seed, const Split& split, const Reach& reach);
  void undo(const Spread& spread);

  /// Leaves whole what follows from feeds alone, unless all its readers want it cut. That needs no communication.
  void release_fed_values(MeshAxis over);

  Division& division(const Instruction& instruction) { return divisions_[places_[instruction.index]]; }
  bool follows_weights(const Instruction& instruction) const { return entries_[instruction.index].follows_weights; }
  bool follows_feeds(const Instruction& instruction) const { return entries_[instruction.index].follows_feeds; }
  bool is_in_branch(const Instruction& instruction) const { return guards_.of(instruction) != Guards::kNone; }

 private:
  struct Reader {
    Instruction* instruction;
    size_t input;
  };

  struct Entry {
    std::vector<Reader> readers;
    std::vector<int> visits;  // by output: the last spread that came there
    bool follows_weights = false;
    bool follows_feeds = false;
  };

  void arrive(Value value, const Split& split);
  void try_cut(Instruction& instruction, size_t operand, const Split& split, const Reach& reach, Spread& spread);

  const Graph& graph_;
  Guards guards_;
  std::vector<size_t> places_;
  std::vector<Entry> entries_;
  std::vector<Division> divisions_;  // by place
  std::vector<std::pair<Value, Split>> frontier_;
  int spreads_ = 0;
};

}  // namespace hetu
