#include "compile/precision/precision.h"

#include <algorithm>
#include <unordered_set>

#include "compile/passes.h"
#include "compile/precision/attention_draws.h"
#include "graph/ordering.h"

namespace hetu {
namespace {

// More than any instruction has before fusion, but for those that the runtime carries out.
constexpr int64_t kSitesPerInstruction = 4;

/// A node's forward instructions are consecutive, and so are those of each of its gradients. Numbers count dead ones
/// too, so that they do not depend on what is fetched.
std::vector<NodeOutput> first_outputs(const Graph& graph) {
  std::vector<NodeOutput> outputs(graph.capacity());
  std::unordered_set<const NodeData*> seen;
  const NodeData* node = nullptr;
  bool backward = false;
  int64_t place = 0;
  for (Instruction* instruction : graph.order) {
    // A state's origin is its owner, whoever reads it.
    if (instruction->origin.node != node && !instruction->is(kState)) {
      node = instruction->origin.node;
      backward = !seen.insert(node).second;
      place = 0;
    }
    NodeOutput& output = outputs[instruction->index] = {instruction->output()};
    if (instruction->primitive->kind == PrimitiveKind::Source) continue;
    output.backward = backward;
    output.site = (2 * ++place + (backward ? 1 : 0)) * kSitesPerInstruction;
  }
  return outputs;
}

}  // namespace

std::vector<std::vector<NodeOutput>> find_node_outputs(Graph& graph) {
  const std::vector<NodeOutput> firsts = first_outputs(graph);
  remove_dead(graph);
  std::vector<std::vector<NodeOutput>> outputs(graph.capacity());
  for (const Instruction* reader : graph.order) {
    for (const Value input : reader->inputs) {
      const Value value = under_views(input);
      if (!is_floating(value.dtype()) || value.type().csr || value.shape().elements() == 0) continue;
      // Neither is all written. The rows that are read from one, or go into the other, stand for it.
      if (has_dynamic_rows(value.type()) || value.producer->attributes.has("leaves_gaps")) continue;
      if (value.producer->origin.node == reader->origin.node && !reader->is(kResult)) continue;
      std::vector<NodeOutput>& known = outputs[value.producer->index];
      const NodeOutput& first = firsts[value.producer->index];
      if (std::ranges::count(known, value, &NodeOutput::value) == 0) {
        known.push_back({value, first.backward, first.site + value.output});
      }
    }
  }
  return outputs;
}

void apply_precision(const LoweringContext& context, bool in_phases) {
  const Precision& precision = context.precision;
  if (precision.numerics == Numerics::Flex16) simulate_flexpoint(context);
  if (precision.check_nan) check_for_nan(context.graph);
  if (precision.scales_loss()) settle_loss_scale(context, in_phases);
  // A pipeline's phases no longer see each other.
  mark_exact_draws(context.graph, precision.amp.has_value());
}

}  // namespace hetu
