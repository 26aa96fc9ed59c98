// The passes that carry out an executor's `Precision`.
#pragma once

#include "graph/lowering.h"

namespace hetu {

/// Follows specialisation. It simulates Flexpoint, looks for NaN and settles loss scaling, as far as they are wanted.
/// `in_phases` says that the graph will be cut into a pipeline's phases.
void apply_precision(const LoweringContext& context, bool in_phases);

/// Follows fusion, and nothing may merge instructions after it. Products round their operands and results to `half`,
/// and what is computed from those waits for later readers in half precision.
void store_in_half(Graph& graph, DType half);

// The parts of `apply_precision`.

/// A float that one of the user's nodes hands to another or to the caller, as opposed to a step of its formula.
struct NodeOutput {
  Value value;
  bool backward = false;  ///< Whether the node's gradient made it.
  int64_t site = 0;       ///< Tells it from the node's other tensors, alike in every plan. That of a source is 0.
};

/// The outputs of each instruction, by its index. Dead instructions are removed.
std::vector<std::vector<NodeOutput>> find_node_outputs(Graph& graph);

void simulate_flexpoint(const LoweringContext& context);
void check_for_nan(Graph& graph);
void settle_loss_scale(const LoweringContext& context, bool in_phases);

}  // namespace hetu
