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
  std::unordered_set<int64_t> floats_;  // the nodes that are, whatever is fed
};

inline constexpr std::string_view kOnnxPrefix = "onnx_";

/// Version 1 had operators of its own for imported ONNX models.
Node from_onnx_record(const RecordArguments& a);

/// `x` in the dtype that version 1 would have given it beside `peers`: `role` is "feed", "operand" or "result".
Node as_in_version_1(const Node& x, const std::vector<Node>& peers, const std::string& role, const Site& site);

}  // namespace hetu
