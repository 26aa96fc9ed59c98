#include <algorithm>

#include "checkpoint/overwriting.h"
#include "checkpoint/tables/keyed_table.h"
#include "hetu/runtime/front_end.h"
#include "hetu/runtime/model.h"
#include "io/file_set.h"
#include "io/safetensors.h"
#include "model/graph_records.h"
#include "model/int8_tables.h"
#include "model/model_file.h"
#include "ops/variable.h"
#include "runtime/namesakes.h"
#include "runtime/servers/served_variables.h"

namespace hetu {
namespace {

using KeptRecords = std::map<StateKey, VariableStore::Record>;

/// The state that `nodes` have among `kept`, wherever it is. If workers divide it, all of them must ask.
Holdings whole_values(const VariableStore& store, const KeptRecords& kept, const std::vector<Node>& nodes) {
  NamedRecords needed;
  for (const Node& node : nodes) {
    for (const auto& [key, spec] : states_of(node)) {
      if (kept.contains(key)) needed[kept.at(key).name] = kept.at(key);
    }
  }
  settle(store);
  const auto trains = [](const Node& node) { return node.data().op.traits.optimizes; };
  Holdings values = whole_keyed_tables(needed, std::ranges::any_of(nodes, trains));
  visit_own_replica(store, needed, "export",
                    [&](const std::string& name, const Holding& holding) { values[name] = holding; });
  for (const auto& [name, record] : needed) {
    require(store.servers() == nullptr || store.servers()->accumulation(record.key) == nullptr, ErrorKind::Value,
            "no file can hold a training node that accumulates for a table on servers. Leave it out");
  }
  return values;
}

}  // namespace

StoredTensors attach_state(RecordedGraph& graph, VariableStore& store) {
  StoredTensors tensors;
  KeptRecords kept;
  for (const VariableStore::Record& record : store.records()) {
    if (belongs_to_executor(record)) tensors.try_emplace(record.name, record.tensor);
    else kept[record.key] = record;
  }
  // Outputs may have been built after the executor, but not with weights that it never trained.
  std::vector<Node> nodes = graph.nodes;
  std::erase(nodes, Node());
  for (const Node& node : nodes) {
    const bool learns = node.trainable() || is_dynamic(node.data()) || node.data().op.traits.optimizes;
    require(!learns || kept.contains({node.id(), 0}), ErrorKind::Value, "{} is in none of the executor's groups",
            node.data());
  }
  // The records leave out the inputs, from which a job places the other nodes.
  if (store.job.topology) store.job.topology->add(topological_order(nodes));
  const Adoption adopted(store, nodes);
  for (const auto& [name, holding] : whole_values(store, kept, nodes)) {
    require(name != kGraphTensor && tensors.emplace(name, holding.stored()).second, ErrorKind::Value,
            "model files use the name \"{}\" themselves", name);
  }

  for (size_t number = 0; number < graph.nodes.size(); ++number) {
    const Node& node = graph.nodes[number];
    if (!node.defined()) continue;
    GraphRecord& record = graph.records[number];
    if (node.data().op.traits.random || is_dynamic(node.data())) record.random = store.random_number(node.data());
    for (const auto& [key, spec] : states_of(node)) {
      const bool is_kept = kept.contains(key) && tensors.contains(kept[key].name);
      const Tensor tensor = kept.contains(key) ? Tensor() : store.find(key);
      require(is_kept || !spec->type || (tensor.defined() && tensor.type() == *spec->type), ErrorKind::Value,
              "{} is in none of the executor's groups, and this process does not hold all of it", node.data());
      std::string& name = record.states.emplace_back(is_kept ? kept[key].name : "");
      if (!tensor.defined()) continue;
      name = message("{}constant.{}.{}", kInternalPrefix, number, key.slot);
      require(tensors.try_emplace(name, tensor).second, ErrorKind::Value, "model files use the name \"{}\" themselves",
              name);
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
  require(!is_dynamic(node.data()), ErrorKind::Value, "{} is a dynamic table, which only Hetu's own files can hold",
          node.data());
  Holdings whole = whole_values(store(), kept, {node});
  std::vector<Tensor> values;
  for (const auto& [key, spec] : states) {
    const Tensor tensor = kept.contains(key) && whole.contains(kept[key].name) ? whole[kept[key].name].stored().read()
                                                                               : store().find(key);
    require(tensor.defined() && spec->type.value_or(tensor.type()) == tensor.type(), ErrorKind::Value,
            "the executor does not hold the whole value of {}", node.data());
    values.push_back(tensor.copy_to(cpu()));
  }
  return values;
}

void export_model(const Executor& executor, const std::filesystem::path& path, const std::vector<Node>& inputs,
                  const std::vector<Node>& outputs, TableFormat tables) {
  VariableStore& store = executor.store();
  const StateLock::Hold hold(store.lock, StateLock::Access::Read);
  refuse_overwriting(store, path);
  StoredTensors tensors;
  std::string text;
  try {
    RecordedGraph graph = record_graph(inputs, outputs);
    tensors = attach_state(graph, store);
    if (tables == TableFormat::Int8) {
      for (const Node& output : outputs)
        require(!output.data().op.traits.optimizes, ErrorKind::Value, "{} cannot train tables of int8", output.data());
      narrow_tables(graph, tensors, [](const Node&) { return true; });
    }
    text = to_json(graph);
  } catch (const Error& error) {
    throw error.about(message("cannot export {}", path.string()));
  }
  tensors.try_emplace(std::string(kGraphTensor), Tensor::wrap(text.data(), {std::ssize(text)}, DType::UInt8));
  Metadata header{{"format", std::string(kModelFormat)}, {"version", std::string(kModelVersion)}};
  if (!store.checkpoint_id.empty()) header[std::string(kCheckpointNote)] = store.checkpoint_id;
  for (const auto& [note, use] : store.uses()) {
    if (tensors.contains(note.substr(kUsePrefix.size()))) header[note] = use;
  }
  FileSet files;
  files.add(path, [&](AtomicFile& file) { write_safetensors(file, tensors, header); });
  files.commit();
}

}  // namespace hetu
