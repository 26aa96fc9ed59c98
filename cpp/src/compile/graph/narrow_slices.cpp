#include "compile/graph/narrow_slices.h"

#include <map>
#include <ranges>

#include "parallel/propagation.h"
#include "parallel/resplit.h"
#include "primitives/primitives.h"

namespace hetu {
namespace {

constexpr int64_t kFewestPieces = 8;

/// The slice as one of equal pieces: the split, and the index of that piece.
std::optional<std::pair<Split, int>> as_piece(const Instruction& slice) {
  const Shape& whole = slice.inputs[0].shape();
  const Shape& part = slice.types[0].shape;
  const auto axis = static_cast<int>(std::ranges::mismatch(whole, part).in1 - whole.begin());
  if (axis + 1 >= whole.rank() || part.elements() == 0 || whole.slice(axis + 1) != part.slice(axis + 1) ||
      slice.attributes.list("step") != Shape::filled(whole.rank(), 1)) {
    return std::nullopt;
  }
  const int64_t begin = slice.attributes.list("begin")[axis];
  const int64_t pieces = whole[axis] / part[axis];
  if (whole[axis] % part[axis] != 0 || begin % part[axis] != 0 || pieces < kFewestPieces || pieces > INT32_MAX)
    return std::nullopt;
  return std::pair(Split::of({1, static_cast<int>(pieces)}, axis, 1, pieces), static_cast<int>(begin / part[axis]));
}

}  // namespace

SliceNarrowing::SliceNarrowing(const Graph& graph, const std::vector<Node>& order, const std::vector<Node>& fetches)
    : graph_(graph), readers_left_(order.size()) {
  for (const Node& node : order) {
    for (const Node& input : node.inputs()) readers_left_[&input.data()] += node.data().op.traits.reads_types ? 0 : 1;
  }
  for (const Node& node : fetches) ++readers_left_[&node.data()];
}

void SliceNarrowing::revise(const NodeData& node, Values& outputs) {
  for (const Node& input : node.inputs) readers_left_[&input.data()] -= node.op.traits.reads_types ? 0 : 1;
  if (outputs.size() != 1) return;
  const Value slice = outputs[0].made_by(kReshape) ? outputs[0].operand(0) : outputs[0];
  if (!slice.made_by(kSlice) || slice.producer->origin.node != &node) return;
  Graph& graph = slice.graph();
  const Origin origin = graph.origin;
  const Value piece = narrowed(*slice.producer);
  graph.origin = origin;
  if (piece) outputs[0] = reshape(piece, outputs[0].shape());
}

/// Cuts the instructions that only the slice needs as the workers of a job would, and emits the one part.
Value SliceNarrowing::narrowed(Instruction& slice) {
  const auto piece = as_piece(slice);
  if (!piece) return {};
  const auto [split, index] = *piece;
  // Nothing has been removed yet, so an instruction's index is its place.
  for (size_t place = uses_.size(); place < graph_.order.size(); ++place) {
    uses_.push_back(0);
    for (const Value input : graph_.order[place]->inputs) ++uses_[input.producer->index];
  }
  std::map<size_t, std::vector<std::pair<int, Split>>, std::greater<>> wanted;  // by instruction: outputs and splits
  std::map<size_t, Division> cut;
  wanted[slice.inputs[0].producer->index].emplace_back(slice.inputs[0].output, split);
  double flops = 0;
  for (const auto& [place, requests] : wanted) {
    const Instruction& instruction = *graph_.order[place];
    const Primitive& primitive = *instruction.primitive;
    const bool is_open = instruction.origin.node != slice.origin.node && readers_left_[instruction.origin.node] > 0;
    if (is_open || std::ssize(requests) < uses_[place] || instruction.has_effect() ||
        primitive.explain_fault != nullptr || instruction.phase != Phase::Forward ||
        instruction.attributes.has("number")) {
      continue;
    }
    Division division(instruction);
    const auto fits = [&](const auto& request) {
      return division.cut(division.output_number(request.first), request.second);
    };
    if (division.labels().ids >= 0 || !std::ranges::all_of(requests, fits)) continue;
    flops += work_of(instruction);
    for (size_t i = 0; i < instruction.inputs.size(); ++i) {
      const Value input = instruction.inputs[i];
      if (const auto own = division.split_of(i, split.over))
        wanted[input.producer->index].emplace_back(input.output, *own);
    }
    cut.emplace(place, std::move(division));
  }
  if (flops == 0) return {};

  std::map<size_t, Value> parts;
  for (const auto& [place, division] : cut) {
    const Instruction& instruction = *graph_.order[place];
    instruction.graph->origin = instruction.origin;
    Values inputs = instruction.inputs;
    for (size_t i = 0; i < inputs.size(); ++i) {
      const Value whole = inputs[i];
      const auto part = parts.find(whole.producer->index);
      inputs[i] = part != parts.end()
                      ? part->second.sibling(whole.output)
                      : resplit({{}, whole}, division.sharding_of(i, {}).splits, whole.shape(), index, {}).local;
    }
    parts[place] = division.emit_part(*instruction.graph, index, std::move(inputs));
  }
  return parts.at(slice.inputs[0].producer->index).sibling(slice.inputs[0].output);
}

}  // namespace hetu
