// The operators that files can hold, and how a record calls the constructor of each.
#pragma once

#include "model/graph_records.h"

namespace hetu {

/// A record's inputs and attributes. Asking for one that is absent, or of another kind, throws.
struct RecordArguments {
  const Node& operator[](size_t input) const;

  /// `count` inputs from `first` on.
  std::vector<Node> run(int64_t first, int64_t count) const;

  /// An undefined node if there are too few.
  Node optional(size_t input) const { return input < inputs.size() ? inputs[input] : Node(); }

  bool has(std::string_view name) const { return record.attributes.contains(name); }
  int64_t integer(std::string_view name, int64_t least = INT64_MIN, int64_t most = INT64_MAX) const;
  bool flag(std::string_view name) const { return integer(name, 0, 1) == 1; }
  double number(std::string_view name) const;
  const Shape& list(std::string_view name, std::optional<int> length = {}) const;

  /// An enumerator from the first to `last`.
  template <class Enum>
  Enum choice(std::string_view name, Enum last) const {
    return static_cast<Enum>(integer(name, 0, static_cast<int64_t>(last)));
  }

  const GraphRecord& record;
  std::vector<Node> inputs;
  Site site;
};

using Rebuild = std::function<Node(const RecordArguments&)>;

/// Null if files cannot hold the operator, or hold it as more than one call.
const Rebuild* find_saved_operator(std::string_view name);

/// The values of a node that other records may refer to.
size_t output_count(const Node& node);

/// A node's inputs but those that its constructor makes.
std::vector<Node> given_inputs(const Node& node);

}  // namespace hetu
