#include "hetu/runtime/front_end.h"
#include "hetu/runtime/model.h"
#include "runtime/graph_records.h"
#include "runtime/model_file.h"
#include "runtime/remote_tensor.h"

namespace hetu {
namespace {

Tensor value_of(const VariableStore::Record& record) {
  if (!record.remote) return record.tensor;
  Tensor whole = Tensor::empty(record.remote->type.shape, record.remote->type.dtype);
  record.remote->read(0, whole);
  return whole;
}

/// Ties the records to the store's state, and returns its tensors.
StateDict attach_state(RecordedGraph& graph, VariableStore& store) {
  StateDict tensors;
  std::map<StateKey, VariableStore::Record> kept;
  for (const VariableStore::Record& record : store.records()) {
    if (belongs_to_executor(record)) tensors[record.name] = record.tensor;
    else kept[record.key] = record;
  }
  // Outputs may have been built after the executor, but not with weights that it never trained.
  std::vector<Node> nodes = graph.nodes;
  std::erase(nodes, Node());
  for (const Node& node : nodes) {
    const bool learns = node.trainable() || node.data().op.traits.optimizes;
    require(!learns || kept.contains({node.id(), 0}), ErrorKind::Value, "{} is in none of the executor's groups",
            node.data());
  }
  store.adopt(nodes, false);

  for (size_t number = 0; number < graph.nodes.size(); ++number) {
    const Node& node = graph.nodes[number];
    if (!node.defined()) continue;
    GraphRecord& record = graph.records[number];
    if (node.data().op.traits.random) record.random = store.random_number(node.data());
    for (const auto& [key, spec] : states_of(node)) {
      const Tensor tensor = kept.contains(key) ? value_of(kept[key]) : store.find(key);
      require(!spec->type || (tensor.defined() && tensor.type() == *spec->type), ErrorKind::Value,
              "this process does not hold the whole state of {}. Save a checkpoint, and export from one process",
              node.data());
      std::string& name = record.states.emplace_back();
      if (!tensor.defined()) continue;
      name = kept.contains(key) ? kept[key].name : message("{}constant.{}.{}", kInternalPrefix, number, key.slot);
      require(name != kGraphTensor && tensors.emplace(name, tensor).second, ErrorKind::Value,
              "model files use the name \"{}\" themselves", name);
    }
  }
  return tensors;
}

}  // namespace

void export_model(const Executor& executor, const std::filesystem::path& path, const std::vector<Node>& inputs,
                  const std::vector<Node>& outputs) {
  VariableStore& store = executor.store();
  const StateLock::Hold hold(store.lock, StateLock::Access::Read);
  StateDict tensors;
  std::string text;
  try {
    RecordedGraph graph = record_graph(inputs, outputs);
    tensors = attach_state(graph, store);
    text = to_json(graph);
  } catch (const Error& error) {
    throw error.about(message("cannot export {}", path.string()));
  }
  tensors[std::string(kGraphTensor)] = Tensor::wrap(text.data(), {std::ssize(text)}, DType::UInt8);
  save_tensors(path, tensors, {{"format", std::string(kModelFormat)}, {"version", std::string(kModelVersion)}});
}

}  // namespace hetu
