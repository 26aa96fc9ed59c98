// The lowering of one node.
#pragma once

#include <span>

#include "graph/operator.h"
#include "hetu/graph/precision.h"

namespace hetu {

class RemoteVariables;
struct Replicas;

/// What a run supplies to a fed node.
struct FeedType {
  TensorType type;
  Device device;

  bool operator==(const FeedType&) const = default;
};

/// The device of this process that runs what names `named`. If GPUs name workers, any GPU is `own`.
Device device_of(const std::optional<Device>& named, Device own, bool gpus_name_workers);

/// What all nodes of one specialisation share.
struct LoweringContext {
  Graph& graph;
  bool training = false;
  Device default_device;
  std::span<const FeedType> feeds;  ///< For the fed nodes, in the order of their lowering.
  std::function<int64_t(const NodeData&)> number_of;
  Precision precision;
  bool gpus_name_workers = false;           ///< Whether placements made the workers of a job, each with one GPU.
  Replicas* replicas = nullptr;             ///< Set if gradients come from several workers or micro-batches.
  const RemoteVariables* remote = nullptr;  ///< Set if servers hold some of its variables.

  /// The ids at which a state of `gradient_sums` that marks rows may not be 0, padded with -1. None if it is not known.
  std::function<Value(StateKey)> accumulated_rows;
  std::span<const Numbers* const> known_feeds;     ///< While it infers types: see `known_value`.
  std::function<void(const Attributes&)> observe;  ///< Sees those of each node, with the computed ones.

  /// Is given the outputs of each node outside loops, and may replace them by equal values.
  std::function<void(const NodeData&, Values&)> revise;

  size_t feeds_taken = 0;
  Value random_step;  ///< Set by the first random node.

  /// The device of this process that runs what names `device`.
  Device place(const std::optional<Device>& device) const;
  bool checking_only() const { return graph.infers_types; }
};

/// What an operator's `lower` function sees.
class Lowering {
 public:
  Lowering(LoweringContext& context, const NodeData& node, std::span<const Values* const> inputs);

  Value operator[](size_t input) const { return inputs_.at(input); }
  const Values& inputs() const { return inputs_; }

  /// Every output of an input node, as it made them.
  const Values& outputs_of(size_t input) const { return *input_outputs_[input]; }

  bool has(std::string_view name) const { return attributes.has(name); }
  int64_t integer(std::string_view name) const { return attributes.integer(name); }
  bool flag(std::string_view name) const { return attributes.flag(name); }
  double number(std::string_view name) const { return attributes.number(name); }
  Scalar scalar(std::string_view name) const { return attributes.scalar(name); }
  const Shape& list(std::string_view name) const { return attributes.list(name); }

  template <class Enum>
  Enum choice(std::string_view name) const {
    return static_cast<Enum>(integer(name));
  }

  /// Reads entry `slot` of `owner.states`.
  Value state(const NodeData& owner, size_t slot, const TensorType& type) const;

  /// What the run supplies to this fed node.
  Value take_feed() const;

  /// Casts the result back to half precision, or to bool, if that is what the inputs were.
  Value narrowed(Value result) const;

  LoweringContext& context;
  Graph& graph;
  const NodeData& node;
  const Attributes& attributes;  ///< The node's, with the values of the computed ones.
  Values more_outputs;           ///< For nodes that read this one through `outputs_of`.

 private:
  void resolve_attributes();
  void promote_inputs();

  Attributes resolved_;
  std::span<const Values* const> input_outputs_;
  Values inputs_;
  std::optional<DType> half_;
  bool gives_bools_ = false;
};

/// Lowers `node`, given the outputs of its inputs, and returns its own. Errors name the node.
Values lower_node(LoweringContext& context, const NodeData& node, std::span<const Values* const> inputs);

}  // namespace hetu
