// For front ends that keep programs and state of their own over the graph, as `hetu.static` does.
#pragma once

#include "hetu/runtime/checkpoints.h"
#include "hetu/runtime/executor.h"

namespace hetu {

/// Whether a node was made in a branch or a loop, and has a value only there.
bool is_enclosed(const Node& node);

/// A tensor that executors keep for a node.
struct NodeState {
  std::optional<int64_t> variable;  ///< The id of the variable that it serves, as an optimizer's slots do.
  std::string suffix;
  std::optional<TensorType> type;  ///< If unknown, the first run decides.
  double fill = 0;                 ///< What it starts from, unless it is a variable.
};

std::vector<NodeState> node_states(const Node& node);

/// A host copy of one of the `node_states`; undefined if this process does not hold it, or not yet.
Tensor state_value(const State& state, const Node& node, size_t index);

/// Overwrites it, with its `fill` if `value` is undefined.
void set_state_value(const State& state, const Node& node, size_t index, const Tensor& value);

/// The count of runs that have drawn random values, which keys those of the next.
int64_t random_steps(const State& state);
void set_random_steps(const State& state, int64_t count);

/// The runs in a row without and with an overflow, by which a loss scale adapts. Zeros if the state has no such scale.
std::pair<int64_t, int64_t> loss_scale_counts(const State& state);
void set_loss_scale_counts(const State& state, int64_t good, int64_t bad);

/// For a variable that was read before its place in a model was known. An executor that already has it keeps the old
/// name, and no other thread may be using it.
void rename_variable(const Node& variable, const std::string& name);

/// What files of older releases call a variable, so that they still load. Set it before anything uses the node.
void set_former_name(const Node& variable, const std::string& name);

/// A graph without its state, as the JSON that model files hold.
struct GraphText {
  std::string json;
  std::vector<Node> inputs;
  std::vector<Node> outputs;
  std::vector<Node> nodes;  ///< Of each record; undefined for one that is no node.
};

GraphText graph_to_text(const std::vector<Node>& inputs, const std::vector<Node>& outputs);

/// Its variables start as zeros. Errors and the nodes' sites name `source`.
GraphText graph_from_text(const std::string& json, std::string_view source);

/// Plain safetensors files. Writing is atomic.
void save_tensors(const std::filesystem::path& path, const StateDict& tensors, const Metadata& metadata);
std::pair<StateDict, Metadata> load_tensors(const std::filesystem::path& path);

struct FileContent {
  std::filesystem::path path;
  std::vector<std::span<const std::byte>> pieces;
};

/// Replaces files of one folder together: whatever happens, `read_together` finds all the old ones or all the new.
/// A link is itself replaced, since the files may name each other as neighbours.
void replace_files(const std::vector<FileContent>& files);

using TensorFiles = std::vector<std::pair<std::filesystem::path, StateDict>>;

/// Several `save_tensors` and a `replace_files`, all together.
void save_together(const TensorFiles& tensors, const Metadata& metadata, const std::vector<FileContent>& files);

}  // namespace hetu
