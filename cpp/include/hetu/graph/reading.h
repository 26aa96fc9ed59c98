// Reading a graph, as an exporter does.
#pragma once

#include <map>
#include <variant>

#include "hetu/graph/node.h"

namespace hetu {

/// The arguments of a node that are not nodes, by name.
using NodeArguments = std::map<std::string, std::variant<int64_t, double, Shape>, std::less<>>;

NodeArguments arguments_of(const Node& node);

/// The names of the arguments that the node's last inputs give.
std::vector<std::string> computed_arguments(const Node& node);

/// What an operator's definition says of it.
struct OperatorProperties {
  bool fed = false;             ///< Each run supplies its value.
  bool random = false;          ///< It draws random numbers.
  bool optimizes = false;       ///< It is a training node.
  bool differentiates = false;  ///< Its results are gradients.
  bool has_effect = false;      ///< It writes variables, calls the host or talks to other processes.
  bool tracks = false;          ///< In training mode it moves running statistics.
  bool reads_types = false;     ///< It reads no element of its inputs.
  bool multiplies = false;      ///< It is a matmul or a convolution, which gains from half precision.
  bool needs_range = false;     ///< Its results may not fit half precision.
};

OperatorProperties properties_of(std::string_view operator_name);

/// The variables that a node overwrites.
std::vector<Node> written_by(const Node& node);

struct SpecialisedNode {
  TensorType type;
  NodeArguments arguments;  ///< With the values of the computed ones.
};

/// Each node of `order`, in inference mode. Each node follows its inputs, and `fed` has a type for each
/// placeholder and loader in turn. A node without a value, and one in a loop, is refused.
std::vector<SpecialisedNode> specialised(const std::vector<Node>& order, const std::vector<TensorType>& fed);

/// One primitive of a formula. Its operands number the node's inputs, and after them the steps.
struct FormulaStep {
  std::string primitive;  ///< An elementwise one, "fill" or "copy", unless axes were allowed.
  std::vector<size_t> operands;
  DType dtype = DType::Float32;
  NodeArguments arguments;
};

/// What a node computes from inputs of these types, if that is the same for each element. The last step is the result.
///
/// `with_axes` also allows any primitive of one operand, such as a reduction, if the formula holds for all sizes. Such
/// a step has the shapes "from" and "to", in which the inputs' sizes are unknown.
std::optional<std::vector<FormulaStep>> formula_of(const Node& node, const std::vector<TensorType>& inputs,
                                                   bool with_axes = false);

}  // namespace hetu
