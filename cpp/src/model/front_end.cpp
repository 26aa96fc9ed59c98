#include "hetu/runtime/front_end.h"

#include <algorithm>

#include "checkpoint/restoration.h"
#include "io/file_set.h"
#include "io/safetensors.h"
#include "model/graph_records.h"
#include "ops/variable.h"
#include "primitives/precision/precision.h"
#include "runtime/namesakes.h"
#include "runtime/servers/remote_tensor.h"
#include "runtime/variable_store.h"

namespace hetu {
namespace {

NodeData& names_of(const Node& variable) {
  require(is_variable(variable.data()), ErrorKind::Value, "{} is no variable", variable.data());
  return const_cast<NodeData&>(variable.data());  // NOLINT(cppcoreguidelines-pro-type-const-cast)
}

std::pair<StateKey, const StateSpec*> state_at(const Node& node, size_t index) {
  const auto states = states_of(node);
  require(index < states.size(), ErrorKind::Index, "{} has no state {}", node.data(), index);
  return states[index];
}

std::optional<VariableStore::Record> served_record(const VariableStore& store, StateKey key) {
  if (store.servers() == nullptr) return std::nullopt;
  for (VariableStore::Record& record : store.records()) {
    if (record.key == key && record.remote) return std::move(record);
  }
  return std::nullopt;
}

}  // namespace

bool is_enclosed(const Node& node) { return node.data().scope != nullptr; }

std::vector<NodeState> node_states(const Node& node) {
  std::vector<NodeState> states;
  for (const auto& [key, spec] : states_of(node)) {
    const auto variable = spec->variable != nullptr ? std::optional(spec->variable->id) : std::nullopt;
    states.push_back({variable, spec->suffix, spec->type, spec->fill});
  }
  return states;
}

Tensor state_value(const State& state, const Node& node, size_t index) {
  const StateLock::Hold hold(state.store().lock, StateLock::Access::Read);
  const StateKey key = state_at(node, index).first;
  if (const auto record = served_record(state.store(), key)) {
    settle(state.store());
    if (const auto holding = holding_of(state.store(), *record, Peers())) return holding->read(holding->box);
  }
  const Tensor tensor = state.store().find(key);
  return tensor.defined() ? tensor.copy_to(cpu()) : tensor;
}

void set_state_value(const State& state, const Node& node, size_t index, const Tensor& value) {
  VariableStore& store = state.store();
  const StateLock::Hold hold(store.lock, StateLock::Access::Write);
  const auto [key, spec] = state_at(node, index);
  if (const auto record = served_record(store, key)) {
    const Peers peers(store, "setting state that servers hold");
    const TensorType& type = record->remote->type;
    const Tensor whole = value.defined() ? value : Tensor::full(type.shape, spec->fill, type.dtype);
    Restoration restoration(store, peers, "cannot set the state");
    peers.together([&] { restoration.add(*record, StoredTensor(whole)); });
    restoration.apply();
    return;
  }
  const Tensor tensor = value.defined() && !spec->type ? store.tensor(key, value.type()) : store.find(key);
  if (!tensor.defined()) return;
  require(!value.defined() || value.shape() == tensor.shape(), ErrorKind::Shape, "{}: it keeps {}, and cannot take {}",
          node.data(), tensor.type(), value.type());
  store.replicas.before_write(key, ReplicaCheck::Watch::Trainable);
  store.write(key,
              value.defined() ? value.to(tensor.dtype()) : Tensor::full(tensor.shape(), spec->fill, tensor.dtype()));
}

int64_t random_steps(const State& state) {
  const StateLock::Hold hold(state.store().lock, StateLock::Access::Read);
  return static_cast<int64_t>(state.store().find(kRandomStepKey).item());
}

void set_random_steps(const State& state, int64_t count) {
  const StateLock::Hold hold(state.store().lock, StateLock::Access::Write);
  state.store().write(kRandomStepKey, Tensor::full({}, static_cast<double>(count), DType::Float64));
}

std::pair<int64_t, int64_t> loss_scale_counts(const State& state) {
  const StateLock::Hold hold(state.store().lock, StateLock::Access::Read);
  const auto count = [&](StateKey key) {
    const Tensor tensor = state.store().find(key);
    return tensor.defined() ? static_cast<int64_t>(tensor.item()) : 0;
  };
  return {count(kGoodStepsKey), count(kBadStepsKey)};
}

void set_loss_scale_counts(const State& state, int64_t good, int64_t bad) {
  const StateLock::Hold hold(state.store().lock, StateLock::Access::Write);
  for (const auto& [key, count] : {std::pair(kGoodStepsKey, good), std::pair(kBadStepsKey, bad)}) {
    if (state.store().find(key).defined())
      state.store().write(key, Tensor::full({}, static_cast<double>(count), DType::Float64));
  }
}

void rename_variable(const Node& variable, const std::string& name) { names_of(variable).given_name = name; }
void set_former_name(const Node& variable, const std::string& name) { names_of(variable).former_name = name; }

GraphText graph_to_text(const std::vector<Node>& inputs, const std::vector<Node>& outputs) {
  RecordedGraph graph = record_graph(inputs, outputs);
  return {to_json(graph), inputs, outputs, std::move(graph.nodes)};
}

GraphText graph_from_text(const std::string& json, std::string_view source) {
  try {
    RebuiltGraph graph = rebuild_graph(records_from_json(json), source);
    return {json, std::move(graph.inputs), std::move(graph.outputs), std::move(graph.nodes)};
  } catch (const Error& error) {
    fail(ErrorKind::Io, "cannot load {}: {}", source, error.what());
  }
}

void save_tensors(const std::filesystem::path& path, const StateDict& tensors, const Metadata& metadata) {
  save_together({{path, tensors}}, metadata, {});
}

void replace_files(const std::vector<FileContent>& files) { save_together({}, {}, files); }

void save_together(const TensorFiles& tensors, const Metadata& metadata, const std::vector<FileContent>& files) {
  FileSet outputs;
  for (const auto& item : tensors) {
    require(!item.second.contains("__metadata__"), ErrorKind::Value, "no tensor can be named \"__metadata__\"");
    Metadata own = metadata;
    std::erase_if(own, [&](const auto& note) {
      return note.first.starts_with(kUsePrefix) && !item.second.contains(note.first.substr(kUsePrefix.size()));
    });
    outputs.add(item.first, [&](AtomicFile& output) { write_safetensors(output, item.second, own); });
  }
  for (const FileContent& file : files) {
    outputs.add(file.path, [&](AtomicFile& output) {
      for (const std::span<const std::byte> piece : file.pieces) output.write(piece.data(), piece.size());
    }, AtomicFile::Link::Replace);
  }
  outputs.commit();
}

std::pair<StateDict, Metadata> load_tensors(const std::filesystem::path& path) {
  InputFile file(path);
  SafetensorsReader reader(file);
  return {reader.read_tensors(), reader.metadata()};
}

}  // namespace hetu
