#include "hetu/runtime/front_end.h"

#include <algorithm>
#include <list>

#include "checkpoint/restoration.h"
#include "graph/lowering.h"
#include "io/safetensors.h"
#include "model/graph_records.h"
#include "runtime/job/remote_tensor.h"
#include "runtime/variable_store.h"

namespace hetu {
namespace {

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

std::optional<TensorType> TypeProbe::type_of(const Node& node, const FedType& fed) {
  const auto known = [&](const Node& item) { return types_.contains(item.id()); };
  for (std::vector pending{node}; !pending.empty();) {
    const Node next = pending.back();
    const NodeData& data = next.data();
    if (known(next)) {
      pending.pop_back();
    } else if (!data.types.empty() || data.op.traits.optimizes) {
      types_[data.id] = data.types;
    } else if (data.op.traits.fed) {
      const std::optional<TensorType> type = data.op.name == "bag_padding" ? TensorType{DType::Int64, {}} : fed(next);
      types_[data.id] = type ? std::vector{*type} : std::vector<TensorType>{};
    } else if (std::ranges::all_of(data.inputs, known)) {
      std::vector<TensorType> types = lowered_types(data);
      types_[data.id] = std::move(types);
    } else {
      std::ranges::remove_copy_if(data.inputs, std::back_inserter(pending), known);
    }
  }
  const std::vector<TensorType>& types = types_.at(node.id());
  return types.empty() ? std::nullopt : std::optional(types.front());
}

std::vector<TensorType> TypeProbe::lowered_types(const NodeData& node) const {
  Graph graph;
  std::deque<Values> stand_ins;
  std::vector<const Values*> inputs;
  for (const Node& input : node.inputs) {
    inputs.push_back(&stand_ins.emplace_back());
    for (const TensorType& type : types_.at(input.id())) stand_ins.back().push_back(feed(graph, 0, type));
    if (stand_ins.back().empty()) return {};
  }
  LoweringContext context{.graph = graph};
  std::vector<TensorType> types;
  std::ranges::transform(lower_node(context, node, inputs), std::back_inserter(types), &Value::type);
  return types;
}

std::vector<NodeState> node_states(const Node& node) {
  std::vector<NodeState> states;
  for (const auto& [key, spec] : states_of(node)) {
    const auto variable = spec->variable != nullptr ? std::optional(spec->variable->id) : std::nullopt;
    states.push_back({variable, spec->suffix, spec->type, spec->fill});
  }
  return states;
}

Tensor state_value(const Executor& executor, const Node& node, size_t index) {
  const StateLock::Hold hold(executor.store().lock, StateLock::Access::Read);
  const StateKey key = state_at(node, index).first;
  if (const auto record = served_record(executor.store(), key)) {
    settle(executor.store());
    if (const auto holding = holding_of(executor.store(), *record, Peers())) return holding->read(holding->box);
  }
  const Tensor tensor = executor.store().find(key);
  return tensor.defined() ? tensor.copy_to(cpu()) : tensor;
}

void set_state_value(Executor& executor, const Node& node, size_t index, const Tensor& value) {
  VariableStore& store = executor.store();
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
  tensor.copy_from(value.defined() ? value.to(tensor.dtype())
                                   : Tensor::full(tensor.shape(), spec->fill, tensor.dtype()));
}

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
  std::list<AtomicFile> outputs;
  for (const auto& [path, state] : tensors) {
    require(!state.contains("__metadata__"), ErrorKind::Value, "no tensor can be named \"__metadata__\"");
    AtomicFile& output = outputs.emplace_back(path);
    write_safetensors(output, state, metadata);
    output.close();
  }
  for (const FileContent& file : files) {
    AtomicFile& output = outputs.emplace_back(file.path, AtomicFile::Leftovers::Remove, AtomicFile::Link::Replace);
    for (const std::span<const std::byte> piece : file.pieces) output.write(piece.data(), piece.size());
    output.close();
  }
  for (AtomicFile& output : outputs) output.publish();
}

std::pair<StateDict, Metadata> load_tensors(const std::filesystem::path& path) {
  InputFile file(path);
  SafetensorsReader reader(file);
  return {reader.read_tensors(), reader.metadata()};
}

}  // namespace hetu
