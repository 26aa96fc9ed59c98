// Operators that run a function of the user's on the host.
#pragma once

#include <functional>
#include <span>

#include "hetu/graph/node.h"

namespace hetu {

/// The functions get row-major host tensors that are valid only during the call. They run on the thread that runs the
/// executor, in the order of the fetches and before any state is written, so one that throws leaves all as it was.
struct OperatorDefinition {
  using Tensors = std::span<const Tensor>;

  std::string name;

  /// The outputs' types, from the inputs'. Without it, there is one output like the first input. After a
  /// `shaped_placeholder` it is also called with `kUnknownSize`, and may then throw to leave them open.
  std::function<std::vector<TensorType>(const std::vector<TensorType>& inputs)> infer;

  std::function<void(Tensors inputs, Tensors outputs)> forward;

  /// Optional. Writes `input_gradients`, which are like the inputs and start as zeros.
  std::function<void(Tensors inputs, Tensors outputs, Tensors output_gradients, Tensors input_gradients)> backward;

  size_t outputs = 1;
};

/// Makes a node for each output. It may be called any number of times, and the nodes may outlive it.
class CustomOperator {
 public:
  std::vector<Node> operator()(const std::vector<Node>& inputs, const Site& site = {}) const;

 private:
  struct Functions;
  friend CustomOperator register_operator(OperatorDefinition definition);

  std::shared_ptr<const Functions> functions_;
};

CustomOperator register_operator(OperatorDefinition definition);

/// A node whose run makes sure that its device has started, or returns the memory that the device's pool has cached.
/// Neither is ever needed, both can be repeated, and the value is a zero.
Node system_init_op(const Site& site = {});
Node system_shutdown_op(const Site& site = {});

}  // namespace hetu
