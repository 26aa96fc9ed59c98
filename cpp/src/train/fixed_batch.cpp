#include "train/fixed_batch.h"

#include <algorithm>

#include "graph/inference.h"
#include "primitives/primitives.h"

namespace hetu {
namespace {

/// The types of the nodes that depend on a feed, for one size of batch. An empty list is unknown.
class TypeProbe {
 public:
  enum class Outcome : uint8_t { Unknown, Refused, Typed, Reshaped };

  explicit TypeProbe(const BatchTypes& batches) : batches_(batches) {}

  const std::vector<TensorType>& types_of(const NodeData& node) const {
    const auto found = types_.find(&node);
    return found != types_.end() ? found->second : node.types;
  }

  // A placeholder that declares nothing is taken for one number, which fits any batch.
  void add_feed(const NodeData& node) {
    if (batches_.contains(&node)) types_[&node] = {batches_.at(&node)};
    else if (node.types.empty() && node.inputs.empty()) types_[&node] = {{DType::Float32, {1}}};
  }

  Outcome add(const NodeData& node) try {
    std::vector<TensorType>& own = types_[&node];
    std::vector<std::vector<TensorType>> inputs;
    std::vector<const Numbers*> known;
    for (const Node& input : node.inputs) {
      if (inputs.emplace_back(types_of(input.data())).empty()) return Outcome::Unknown;
      known.push_back(&input.data().known);
    }
    Graph graph;
    const Values outputs = lower_alone(graph, node, inputs, known);
    for (const Value output : outputs) own.push_back(output.type());
    if (outputs.empty() || !outputs.front().shape().is_known()) return Outcome::Unknown;
    return outputs.front().made_by(kReshape) ? Outcome::Reshaped : Outcome::Typed;
  } catch (const Undecided&) {
    return Outcome::Unknown;
  } catch (const std::exception&) {
    return Outcome::Refused;
  }

 private:
  const BatchTypes& batches_;
  std::unordered_map<const NodeData*, std::vector<TensorType>> types_;
};

int first_difference(const Shape& a, const Shape& b) {
  int axis = 0;
  while (axis < a.rank() && axis < b.rank() && a[axis] == b[axis]) ++axis;
  return axis;
}

/// Whether a reshape gives the batch axis a constant size, and leaves its wildcard to shrink instead.
bool pins_batch_axis(const NodeData& node, const TypeProbe& full, const TypeProbe& shorter) {
  const auto shape = [](const TypeProbe& probe, const NodeData& of) { return probe.types_of(of).front().shape; };
  const Shape input = shape(full, node.inputs.front().data());
  const Shape output = shape(full, node);
  const int batch_axis = first_difference(input, shape(shorter, node.inputs.front().data()));
  if (batch_axis == input.rank() || !input.is_known() || input.elements() != output.elements()) return false;
  int64_t rows = 1;
  int64_t constant = 1;
  for (int axis = 0; axis <= batch_axis; ++axis) rows *= input[axis];
  for (int axis = 0; axis < first_difference(output, shape(shorter, node)); ++axis) constant *= output[axis];
  return rows > 1 && constant % rows == 0;
}

/// All that shows of a node whose input has no type before a run.
bool asks_for_full_batch(const NodeData& node, const BatchTypes& full) {
  if (!node.attributes.has("shape") || node.attributes.list("shape").empty()) return false;
  const int64_t rows = node.attributes.list("shape")[0];
  return rows > 1 && std::ranges::any_of(full, [&](const auto& batch) { return batch.second.shape[0] == rows; });
}

}  // namespace

const NodeData* node_fixing_batch(const std::vector<Node>& order, const BatchTypes& full, const BatchTypes& shorter) {
  using Outcome = TypeProbe::Outcome;
  TypeProbe with_full(full);
  TypeProbe with_shorter(shorter);
  std::unordered_map<const NodeData*, bool> follows_loader;
  for (const Node& each : order) {
    const NodeData& node = each.data();
    const bool follows = follows_loader[&node] =
        full.contains(&node) ||
        std::ranges::any_of(node.inputs, [&](const Node& input) { return follows_loader[&input.data()]; });
    if (node.op.traits.fed) {
      with_full.add_feed(node);
      with_shorter.add_feed(node);
    }
    if (node.op.traits.fed || (!follows && !node.types.empty())) continue;
    const Outcome usual = with_full.add(node);
    const Outcome last = with_shorter.add(node);
    if (!follows) continue;
    if (usual < Outcome::Typed) {
      if (asks_for_full_batch(node, full)) return &node;
    } else if (last == Outcome::Refused ||
               (last == Outcome::Reshaped && pins_batch_axis(node, with_full, with_shorter))) {
      return &node;
    }
  }
  return nullptr;
}

}  // namespace hetu
