#pragma once

// How the runtime puts its own work on tables into a plan.

#include "graph/control_primitives.h"

namespace hetu {

using Wave = std::vector<Instruction*>;

/// Replaces the `chosen` instructions, in as few waves as their dependencies on each other allow. `replace` gives a
/// value for each member of a wave.
void replace_in_waves(Graph& graph, const std::function<bool(Instruction&)>& chosen,
                      const std::function<Values(const Wave&)>& replace);

/// The state that `value` is, or null.
const Instruction* state_behind(Value value);

/// The calls of the host in one plan, which it must outlast.
class HostCalls {
 public:
  /// Its errors name the line of `user`.
  Values emit(Graph& graph, const std::string& name, const NodeData& user, const Values& inputs,
              std::vector<TensorType> types, HostFunction::Call call);

 private:
  std::vector<Node> nodes_;
};

/// The keys or ids that one lookup was given.
struct KeyList {
  KeyList(const Tensor& keys, const Tensor& unused, std::optional<int64_t> padding)
      : keys(keys.values<int64_t>().first(static_cast<size_t>(keys.elements() - unused.values<int64_t>()[0]))),
        padding(padding) {}

  static std::optional<int64_t> padding_of(const Instruction& find) {
    return find.attributes.flag("padded") ? std::optional(find.attributes.integer("padding")) : std::nullopt;
  }

  std::span<const int64_t> keys;  ///< Without the unused ones at the end.
  std::optional<int64_t> padding;
};

}  // namespace hetu
