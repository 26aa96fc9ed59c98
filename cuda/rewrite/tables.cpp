#include "tables/tables.h"

#include <algorithm>
#include <map>

#include "backend/program.h"
#include "backend/row_terms.h"
#include "graph/control_primitives.h"
#include "graph/ordering.h"
#include "graph/rewrite.h"
#include "primitives/tables/embedding.h"
#include "rewrite/rewrites.h"

namespace hetu::cuda {
namespace {

using gpu_kernels::kSumOfBags;

Value as_vector(Value x) { return reshape(x, {x.shape().elements()}); }

Value sum_of_bags(const Instruction& scatter) {
  const Value bag_of = scatter.inputs[0];
  if (!bag_of.made_by(kAssignBags) || bag_of.output != 1) return {};
  const RowTerms terms = terms_behind(scatter.inputs[1], bag_of.shape().elements());
  const TensorType& type = scatter.types[0];
  if (!terms.matrix || terms.sources != bag_of.sibling(0) || bag_of.sibling(2).shape()[0] != type.shape[0]) return {};
  Values inputs{terms.matrix, terms.sources, as_vector(bag_of.operand(1))};
  if (terms.weights) inputs.push_back(terms.weights);
  const TensorType matrix{type.dtype, {type.shape[0], terms.matrix.shape()[1]}};
  return reshape(scatter.graph->emit(kSumOfBags, std::move(inputs), {matrix}), type.shape);
}

bool reads_tables(const Instruction& instruction) {
  return !instruction.origin.device.is_cpu() && has_no_empty_operand(instruction) &&
         (instruction.is(kGatherRows) || instruction.is(kSumOfBags) || instruction.is(kUpdateRows));
}

bool can_share_launches(const Instruction& a, const Instruction& b) {
  if (a.primitive != b.primitive || a.origin.device != b.origin.device || a.phase != b.phase ||
      a.inputs.size() != b.inputs.size())
    return false;
  if (!a.is(kUpdateRows))
    return a.is(kGatherRows) || arithmetic_dtype(a.types[0].dtype) == arithmetic_dtype(b.types[0].dtype);
  return *a.program == *b.program && a.attributes == b.attributes && a.inputs[1].shape()[2] == b.inputs[1].shape()[2] &&
         std::ranges::equal(a.inputs, b.inputs, {}, &Value::dtype, &Value::dtype);
}

/// Those with equally many others of their kind on the longest path to them do not depend on each other.
std::vector<std::vector<Instruction*>> groups_of(const Graph& graph) {
  std::vector<int> depths(graph.capacity());
  std::vector<bool> in_branch(graph.capacity());
  std::vector<std::vector<Instruction*>> groups;
  std::multimap<int, size_t> by_depth;
  for (Instruction* instruction : graph.order) {
    int& depth = depths[instruction->index];
    bool is_guarded = instruction->is(kSwitch);
    for (const Value input : instruction->inputs) {
      depth = std::max(depth, depths[input.producer->index]);
      is_guarded = is_guarded || in_branch[input.producer->index];
    }
    in_branch[instruction->index] = is_guarded;
    if (is_guarded || !reads_tables(*instruction)) continue;
    // Only lookups in variables are joined. Others would be made long before they are read.
    if (!instruction->is(kUpdateRows) && !under_views(instruction->inputs[0]).made_by(kState)) continue;
    const int level = instruction->is(kUpdateRows) ? -1 : depth++;  // Nothing reads an update.
    const auto [first, last] = by_depth.equal_range(level);
    const auto group = std::find_if(first, last, [&](const auto& entry) {
      const std::vector<Instruction*>& members = groups[entry.second];
      return members.size() < gpu_kernels::kMostTables && can_share_launches(*members[0], *instruction);
    });
    if (group != last) {
      groups[group->second].push_back(instruction);
    } else {
      by_depth.emplace(level, groups.size());
      groups.push_back({instruction});
    }
  }
  std::erase_if(groups, [](const auto& group) { return group.size() < 2; });
  return groups;
}

}  // namespace

void fuse_bags(Graph& graph) {
  const auto is_scatter = [](const Instruction* instruction) {
    return instruction->is(kScatterRows) && !instruction->origin.device.is_cpu() && has_no_empty_operand(*instruction);
  };
  if (std::ranges::none_of(graph.order, is_scatter)) return;
  rewrite(graph,
          [&](Instruction& instruction) { return is_scatter(&instruction) ? sum_of_bags(instruction) : Value{}; });
  remove_dead(graph);
}

void join_tables(Graph& graph) {
  const std::vector<std::vector<Instruction*>> groups = groups_of(graph);
  if (groups.empty()) return;
  Values replacements(graph.capacity());
  for (const std::vector<Instruction*>& members : groups) {
    Instruction& joined = *members.back();
    for (Instruction* member : std::span(members).first(members.size() - 1)) {
      replacements[member->index] = joined.output(static_cast<int>(joined.types.size()));
      joined.inputs.insert(joined.inputs.end(), member->inputs.begin(), member->inputs.end());
      joined.types.insert(joined.types.end(), member->types.begin(), member->types.end());
      joined.targets.insert(joined.targets.end(), member->targets.begin(), member->targets.end());
    }
  }
  std::erase_if(graph.order,
                [&](const Instruction* instruction) { return replacements[instruction->index].producer != nullptr; });
  for (Instruction* reader : graph.order) {
    for (Value& input : reader->inputs) {
      if (const Value replacement = replacements[input.producer->index]) input = replacement;
    }
  }
  restore_order(graph);
}

}  // namespace hetu::cuda
