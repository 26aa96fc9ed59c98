// Graphs of version 1, rebuilt so that each record has the dtype and the value that it had. docs/model-files.md lists
// what differs.
#pragma once

#include <unordered_set>

#include "model/record_arguments.h"

namespace hetu {

class Version1 {
 public:
  explicit Version1(const GraphRecords& graph);

  /// The node that holds the record's state, if it has any.
  Node node(const Operator& op, const RecordArguments& a);

  /// What other records read of that node's results.
  std::vector<Node> results(const RecordArguments& a, std::vector<Node> made);

 private:
  bool is_float(const Node& node) const;

  bool has_halves_ = false;
  bool has_gradients_ = false;
  std::unordered_set<int64_t> floats_;  // the nodes that are, whatever is fed
};

/// The node of a record, with the values that version 1 gave at the edges of the operator's domain.
Node with_values_of_version_1(std::string_view op, std::vector<Node> inputs, Arguments arguments, const Site& site);

/// `result`, where tied operands of a maximum get no gradient, and each tied element of a reduction gets all of it.
Node with_ties_of_version_1(const Node& result, const Site& site);

/// The same probabilities, in which no logarithm finds the logits.
Node without_logits(const Node& probabilities, const Site& site);

inline constexpr std::string_view kOnnxPrefix = "onnx_";

/// Version 1 had operators of its own for imported ONNX models.
Node from_onnx_record(const RecordArguments& a);

/// `x` in the dtype that version 1 would have given it beside `peers`: `role` is "feed", "operand" or "result".
Node as_in_version_1(const Node& x, const std::vector<Node>& peers, const std::string& role, const Site& site);

}  // namespace hetu
