#include <algorithm>

#include "checkpoint/held_state.h"
#include "checkpoint/overwriting.h"
#include "hetu/runtime/front_end.h"
#include "hetu/runtime/model.h"
#include "model/graph_records.h"
#include "model/model_file.h"

namespace hetu {
namespace {

using KeptRecords = std::map<StateKey, VariableStore::Record>;

/// The state that `nodes` have among `kept`, wherever it is. If workers divide it, all of them must ask.
StateDict whole_values(const VariableStore& store, const KeptRecords& kept, const std::vector<Node>& nodes) {
  NamedRecords needed;
  for (const Node& node : nodes) {
    for (const auto& [key, spec] : states_of(node)) {
      if (kept.contains(key)) needed[kept.at(key).name] = kept.at(key);
    }
  }
  settle(store);
  StateDict values;
  visit_own_replica(store, needed, "export",
                    [&](const std::string& name, const Holding& holding) { values[name] = holding.read(holding.box); });
  return values;
}

}  // namespace

StateDict attach_state(RecordedGraph& graph, VariableStore& store) {
  StateDict tensors;
  KeptRecords kept;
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
  // The records leave out the inputs, from which a job places the other nodes.
  if (store.job.topology) store.job.topology->add(topological_order(nodes));
  const Adoption adopted(store, nodes);
  StateDict values = whole_values(store, kept, nodes);

  for (size_t number = 0; number < graph.nodes.size(); ++number) {
    const Node& node = graph.nodes[number];
    if (!node.defined()) continue;
    GraphRecord& record = graph.records[number];
    if (node.data().op.traits.random) record.random = store.random_number(node.data());
    for (const auto& [key, spec] : states_of(node)) {
      const Tensor tensor = kept.contains(key) ? values[kept[key].name] : store.find(key);
      require(!spec->type || (tensor.defined() && tensor.type() == *spec->type), ErrorKind::Value,
              "{} is in none of the executor's groups, and this process does not hold all of it", node.data());
      std::string& name = record.states.emplace_back();
      if (!tensor.defined()) continue;
      name = kept.contains(key) ? kept[key].name : message("{}constant.{}.{}", kInternalPrefix, number, key.slot);
      require(name != kGraphTensor && tensors.emplace(name, tensor).second, ErrorKind::Value,
              "model files use the name \"{}\" themselves", name);
    }
  }
  return tensors;
}

std::vector<Tensor> Executor::state_of(const Node& node) const {
  const StateLock::Hold hold(store().lock, StateLock::Access::Read);
  const auto states = states_of(node);
  KeptRecords kept;
  for (const VariableStore::Record& record : store().records()) {
    if (std::ranges::any_of(states, [&](const auto& state) { return state.first == record.key; }))
      kept[record.key] = record;
  }
  StateDict whole = whole_values(store(), kept, {node});
  std::vector<Tensor> values;
  for (const auto& [key, spec] : states) {
    const Tensor tensor = kept.contains(key) ? whole[kept[key].name] : store().find(key);
    require(tensor.defined() && spec->type.value_or(tensor.type()) == tensor.type(), ErrorKind::Value,
            "the executor does not hold the whole value of {}", node.data());
    values.push_back(tensor.copy_to(cpu()));
  }
  return values;
}

void export_model(const Executor& executor, const std::filesystem::path& path, const std::vector<Node>& inputs,
                  const std::vector<Node>& outputs) {
  VariableStore& store = executor.store();
  const StateLock::Hold hold(store.lock, StateLock::Access::Read);
  refuse_overwriting(store, path);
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
  Metadata header{{"format", std::string(kModelFormat)}, {"version", std::string(kModelVersion)}};
  header.merge(store.uses());
  save_tensors(path, tensors, header);
}

}  // namespace hetu
