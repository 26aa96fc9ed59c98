#include "train/fixed_batch.h"

#include <algorithm>

#include "graph/inference.h"
#include "primitives/along_axis.h"
#include "primitives/primitives.h"

namespace hetu {
namespace {

/// The types of the nodes that depend on a feed, for one size of batch. An empty list is unknown.
class TypeProbe {
 public:
  enum class Outcome : uint8_t { Unknown, Refused, Typed, Reshaped };

  /// So many indices choose among `extent` things.
  struct Lookup {
    Shape indices;
    int64_t extent;
  };

  explicit TypeProbe(const BatchTypes& batches) : batches_(batches) {}

  const std::vector<TensorType>& types_of(const NodeData& node) const {
    const auto found = types_.find(&node);
    return found != types_.end() ? found->second : node.types;
  }

  /// Those of the node that was added last.
  const std::vector<Lookup>& lookups() const { return lookups_; }

  // A placeholder that declares nothing is taken for one number, which fits any batch.
  void add_feed(const NodeData& node) {
    if (batches_.contains(&node)) types_[&node] = {batches_.at(&node)};
    else if (node.types.empty() && node.inputs.empty()) types_[&node] = {{DType::Float32, {1}}};
  }

  Outcome add(const NodeData& node) try {
    lookups_.clear();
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
    for (const Instruction* each : graph.order) {
      if (each->is(kCheckIndices) || each->is(kCheckIds))
        lookups_.push_back({each->types.front().shape, each->attributes.integer("extent")});
    }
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
  std::vector<Lookup> lookups_;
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

bool is_batch_size(int64_t rows, const BatchTypes& full) {
  return rows > 1 && std::ranges::any_of(full, [&](const auto& batch) {
    return !batch.second.shape.empty() && batch.second.shape[0] == rows;
  });
}

/// Whether an axis that shrinks with the batch still gets an index for each row of a full one, as in `x[arange(B), 0]`.
bool indexes_full_batch(const TypeProbe& usual, const TypeProbe& last, const BatchTypes& full) {
  for (size_t i = 0; i < std::min(usual.lookups().size(), last.lookups().size()); ++i) {
    const auto& [indices, extent] = usual.lookups()[i];
    if (last.lookups()[i].extent != extent && last.lookups()[i].indices == indices &&
        std::ranges::any_of(indices, [&](int64_t size) { return is_batch_size(size, full); }))
      return true;
  }
  return false;
}

/// All that shows of a node whose input has no type before a run.
bool asks_for_full_batch(const NodeData& node, const BatchTypes& full) {
  if (!node.attributes.has("shape") || node.attributes.list("shape").empty()) return false;
  return is_batch_size(node.attributes.list("shape")[0], full);
}

/// The feeds whose first axis of more than one element is as long as a full batch, with that axis as in `shorter`.
BatchTypes cut_like(const BatchTypes& feeds, const BatchTypes& full, const BatchTypes& shorter) {
  BatchTypes cut;
  for (const auto& [node, type] : feeds) {
    const int axis = first_difference(type.shape, Shape::filled(type.shape.rank(), 1));
    if (type.csr || axis == type.shape.rank()) continue;
    for (const auto& [loader, batch] : full) {
      if (batch.shape[0] == type.shape[axis]) (cut[node] = type).shape[axis] = shorter.at(loader).shape[0];
    }
  }
  return cut;
}

BatchTypes with_others(BatchTypes types, const BatchTypes& others) {
  types.insert(others.begin(), others.end());
  return types;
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
    } else if (last == Outcome::Refused || indexes_full_batch(with_full, with_shorter, full) ||
               (last == Outcome::Reshaped && pins_batch_axis(node, with_full, with_shorter))) {
      return &node;
    }
  }
  return nullptr;
}

BatchTypes feeds_cut_to_batch(const std::vector<Node>& order, const BatchTypes& full, const BatchTypes& shorter,
                              const BatchTypes& feeds) {
  // A single row would broadcast against any size, so the probes have more.
  BatchTypes probed = shorter;
  for (auto& [loader, type] : probed) {
    if (type.shape[0] == 1 && full.at(loader).shape[0] > 1) type.shape[0] = full.at(loader).shape[0] + 1;
  }
  const auto works_with = [&](const BatchTypes& cut) {
    return node_fixing_batch(order, with_others(full, feeds), with_others(with_others(probed, cut), feeds)) == nullptr;
  };
  BatchTypes cut = cut_like(feeds, full, probed);
  if (cut.empty() || works_with({})) return {};
  BatchTypes result = cut_like(feeds, full, shorter);
  // A feed may have that many rows by chance, so those stay whole that can.
  for (const Node& node : order) {
    auto spared = cut.extract(&node.data());
    if (spared.empty()) continue;
    if (works_with(cut)) result.erase(&node.data());
    else cut.insert(std::move(spared));
  }
  return works_with(cut) ? result : BatchTypes{};
}

}  // namespace hetu
