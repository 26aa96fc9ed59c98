#pragma once

#include "hetu/graph/apply.h"
#include "model/graph_records.h"

namespace hetu {

/// A record's inputs and attributes. Asking for one that is absent, or of another kind, throws.
struct RecordArguments {
  const Node& operator[](size_t input) const;

  /// `count` inputs from `first` on.
  std::vector<Node> run(int64_t first, int64_t count) const;

  bool has(std::string_view name) const { return record.attributes.contains(name); }
  int64_t integer(std::string_view name, int64_t least = INT64_MIN, int64_t most = INT64_MAX) const;
  bool flag(std::string_view name) const { return integer(name, 0, 1) == 1; }
  double number(std::string_view name) const;
  const Shape& list(std::string_view name) const;

  DType dtype() const { return static_cast<DType>(integer("dtype", 0, std::ssize(kDTypes) - 1)); }

  /// The inputs but those that give attributes.
  std::vector<Node> operands() const;

  /// The attributes, with a node for each computed one.
  Arguments arguments() const;

  const GraphRecord& record;
  std::vector<Node> inputs;
  Site site;
};

}  // namespace hetu
