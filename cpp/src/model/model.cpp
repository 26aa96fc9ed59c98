#include "hetu/runtime/model.h"

#include <algorithm>

#include "checkpoint/restoration.h"
#include "graph/scope.h"
#include "io/safetensors.h"
#include "model/graph_records.h"
#include "model/model_file.h"
#include "model/model_parts.h"
#include "ops/variable.h"
#include "train/update_rules.h"

namespace hetu {
namespace {

constexpr std::string_view kInfer = "infer";
constexpr std::string_view kTrain = "train";

bool trains(const Node& node) { return node.data().op.traits.optimizes; }

void check_header(const SafetensorsReader& reader, const InputFile& file) {
  Metadata metadata = reader.metadata();
  file.expect(metadata["format"] == kModelFormat,
              "it is no model file of Hetu's, which export writes. A checkpoint or plain weights have no graph");
  file.expect(metadata["version"] == "1" || metadata["version"] == kModelVersion,
              "its format version is \"{}\", but this Hetu reads up to version {}. Upgrade Hetu", metadata["version"],
              kModelVersion);
  file.expect(metadata.contains("checksum"), "it is damaged: it has no checksum");
}

void check_graph_entry(const SafetensorsReader& reader) {
  const auto entry = reader.entries().find(std::string(kGraphTensor));
  require(entry != reader.entries().end() && entry->second.type.dtype == DType::UInt8, ErrorKind::Value,
          "it is damaged: it has no graph");
  require_graph_size(entry->second.type.bytes());
}

/// Removes a tensor, so that no two states share one. Without a `type`, it must be a vector of statistics.
Tensor take(StateDict& tensors, const std::string& name, const std::optional<TensorType>& type) {
  const auto entry = tensors.extract(name);
  require(!entry.empty(), ErrorKind::Value, "the tensor \"{}\" is missing, or is used twice", name);
  const Tensor& tensor = entry.mapped();
  const TensorType wanted = type.value_or(TensorType{arithmetic_dtype(tensor.dtype()), {tensor.elements()}});
  require(tensor.type() == wanted, ErrorKind::Value, "the tensor \"{}\" is {}, but must be {}", name, tensor.type(),
          wanted);
  return tensor;
}

GraphRecords take_graph(StateDict& tensors) {
  const auto entry = tensors.extract(std::string(kGraphTensor));
  return records_from_json({static_cast<const char*>(entry.mapped().data()), entry.mapped().bytes()});
}

/// The values of the states that are no variables. Nothing is allocated before the file has shown that it holds them.
std::map<StateKey, Tensor> take_states(const GraphRecords& graph, const std::vector<Node>& nodes, StateDict& tensors) {
  std::map<StateKey, Tensor> values;
  for (size_t number = 0; number < nodes.size(); ++number) {
    if (!nodes[number].defined() || is_variable(nodes[number].data())) continue;
    const std::vector<std::string>& names = graph.records[number].states;
    const auto states = states_of(nodes[number]);
    require(names.size() == states.size(), ErrorKind::Value, "record {} names {} states, but has {}", number,
            names.size(), states.size());
    for (size_t i = 0; i < names.size(); ++i) {
      const auto& [key, spec] = states[i];
      if (spec->type && has_dynamic_rows(*spec->type)) continue;
      if (spec->type || !names[i].empty()) values[key] = take(tensors, names[i], spec->type);
    }
  }
  return values;
}

void fill_tables(VariableStore& store, const NamedRecords& tables, StateDict& tensors) {
  StoredTensors stored;
  for (const auto& [name, tensor] : std::exchange(tensors, {})) stored.try_emplace(name, tensor);
  for (const auto& [name, record] : tables)
    require(stored.contains(name), ErrorKind::Value, "the tensor \"{}\" is missing", name);
  const Peers alone;
  Restoration restoration(store, alone, "a dynamic table");
  restoration.take_all(tables, stored, false);
  restoration.apply();
}

Executor executor_for(const std::vector<Node>& outputs, const ExecutorOptions& options) {
  std::vector<Node> valued = outputs;
  std::erase_if(valued, trains);
  Executor::Groups groups{{std::string(kInfer), valued}};
  if (valued.size() < outputs.size()) groups[std::string(kTrain)] = outputs;
  return Executor(groups, options);
}

/// Throws unless each record is needed, as the executor knows only those.
void require_used(const RebuiltGraph& graph, bool migrated) {
  std::set<int64_t> used;
  for (const Node& output : graph.outputs) require_visible(output.data(), nullptr);
  for (const Node& node : topological_order(graph.outputs)) used.insert(node.id());
  for (const Node& node : graph.nodes) {
    if (!node.defined() || is_placeholder(node.data())) continue;
    // A migration may leave constants over.
    if (migrated && node.data().states.empty() && !node.data().op.traits.random) continue;
    require(used.contains(node.id()), ErrorKind::Value, "no output needs {}", node.data());
  }
}

template <class Read>
auto loading(const std::string& source, const Read& read) try {
  return read();
} catch (const Error& error) {
  fail(ErrorKind::Io, "cannot load {}: {}", source, error.what());
}

bool is_packed_matrix(const TensorType& type) { return type.dtype == DType::Int32 && type.shape.rank() == 4; }

template <class Schedule, class... Arguments>
void step_as(Scheduler& schedule, const Arguments&... arguments) {
  if (auto* own = dynamic_cast<Schedule*>(&schedule)) own->step(arguments...);
}

}  // namespace

std::vector<Tensor> Model::Parts::run(std::string_view group, const std::vector<Input>& inputs, void (*poll)()) {
  if (inputs.size() != graph.inputs.size()) {
    const std::string names =
        comma_separated(graph.inputs, [](const Node& input) { return message("\"{}\"", input.name()); });
    fail(ErrorKind::Value, "the model takes {} inputs ({}), but got {}", graph.inputs.size(), names, inputs.size());
  }
  std::vector<Feed> feeds;
  feeds.reserve(inputs.size());
  for (const Input& input : inputs) feeds.push_back({graph.inputs[feeds.size()], input});
  std::vector<Tensor> outputs;
  for (const Result& result : executor.run(group, feeds, {.results_on_host = true, .poll = poll})) {
    if (result.slices) outputs.push_back(result.slices->to_dense());
    else if (result.tensor.defined()) outputs.push_back(result.tensor);
  }
  return outputs;
}

std::shared_ptr<Scheduler> Model::Parts::first_schedule() const {
  const auto training = std::ranges::find_if(graph.outputs, trains);
  require(training != graph.outputs.end(), ErrorKind::Value,
          "the model has no optimizer. Export it with a training node among the outputs");
  return settings_of(training->data()).schedule();
}

Model::Model(std::unique_ptr<Parts> parts) : parts_(std::move(parts)) {}
Model::Model(Model&&) noexcept = default;
Model& Model::operator=(Model&&) noexcept = default;
Model::~Model() = default;

std::vector<Tensor> Model::operator()(const std::vector<Input>& inputs, void (*poll)()) const {
  return parts_->run(kInfer, inputs, poll);
}

std::vector<Tensor> Model::train(const std::vector<Input>& inputs, void (*poll)()) {
  parts_->first_schedule();
  const std::scoped_lock not_updating(parts_->updating);
  {
    const StateLock::Hold hold(parts_->executor.store().lock, StateLock::Access::Write);
    parts_->executor.store().checkpoint_id.clear();
  }
  parts_->is_at_checkpoint = false;
  return parts_->run(kTrain, inputs, poll);
}

std::vector<std::string> Model::input_names() const {
  std::vector<std::string> names;
  for (const Node& input : parts_->graph.inputs) names.push_back(input.name());
  return names;
}

const std::vector<Node>& Model::inputs() const { return parts_->graph.inputs; }
const std::vector<Node>& Model::outputs() const { return parts_->graph.outputs; }
const Executor& Model::executor() const { return parts_->executor; }

bool Model::has_optimizer() const { return std::ranges::any_of(parts_->graph.outputs, trains); }
double Model::learning_rate() const { return parts_->first_schedule()->get(); }
void Model::set_learning_rate(double rate) { parts_->first_schedule()->set(rate); }

void Model::step_schedules(std::optional<double> metric) {
  parts_->first_schedule();
  const StateLock::Hold hold(parts_->executor.store().lock, StateLock::Access::Write);
  for (const auto& schedule : parts_->graph.schedules) {
    require(metric || dynamic_cast<ReduceOnPlateauScheduler*>(schedule.get()) == nullptr, ErrorKind::Value,
            "the model's schedule waits for a plateau, so it needs a metric");
  }
  for (const auto& schedule : parts_->graph.schedules) {
    step_as<StepScheduler>(*schedule);
    step_as<MultiStepScheduler>(*schedule);
    step_as<ExponentialScheduler>(*schedule);
    step_as<CosineScheduler>(*schedule);
    step_as<ReduceOnPlateauScheduler>(*schedule, metric.value_or(0));
  }
}

StateDict Model::state_dict() const { return parts_->executor.state_dict(); }

void Model::save(const std::filesystem::path& path) const {
  export_model(parts_->executor, path, parts_->graph.inputs, parts_->graph.outputs);
}

Model assemble_model(const GraphRecords& records, StateDict tensors, const std::string& source,
                     const ExecutorOptions& options, const Substitutes& substitutes) {
  const auto value_of = [&](const GraphRecord& record, const TensorType& type) {
    require(record.states.size() == 1, ErrorKind::Value, "it must name one tensor");
    return take(tensors, record.states.front(), type);
  };
  RebuiltGraph graph = loading(source, [&] { return rebuild_graph(records, source, value_of, substitutes); });
  loading(source, [&] { require_used(graph, records.version < kGraphVersion); });
  std::map<StateKey, Tensor> states = loading(source, [&] { return take_states(records, graph.nodes, tensors); });

  Executor executor = executor_for(graph.outputs, options);
  VariableStore& store = executor.store();
  for (const VariableStore::Record& record : store.records()) {
    if (!belongs_to_executor(record) || !tensors.contains(record.name)) continue;
    if (record.key == kSeedKey && options.seed) continue;
    states[record.key] = loading(source, [&] { return take(tensors, record.name, record.tensor.type()); });
    require_possible(record, states[record.key], message("cannot load {}", source));
  }
  for (const auto& [key, value] : states) store.write(key, value);
  store.refresh_seed();

  std::map<std::string, StateKey> weights;
  NamedRecords tables;
  for (size_t number = 0; number < graph.nodes.size(); ++number) {
    if (!graph.nodes[number].defined()) continue;
    const std::vector<std::string>& names = records.records[number].states;
    const auto states = states_of(graph.nodes[number]);
    for (size_t i = 0; i < std::min(states.size(), names.size()); ++i) {
      const std::optional<VariableStore::Record> record = store.record(states[i].first);
      if (record && is_keyed(*record)) tables[names[i]] = *record;
      if (record && !names[i].empty() && !names[i].starts_with(kInternalPrefix)) weights[names[i]] = record->key;
    }
  }
  if (!tables.empty()) loading(source, [&] { fill_tables(store, tables, tensors); });
  for (size_t number = 0; number < graph.nodes.size(); ++number) {
    const std::optional<int64_t> random = records.records[number].random;
    if (random && graph.nodes[number].defined()) store.set_random_number(graph.nodes[number].data(), *random);
  }
  auto parts = std::make_unique<Model::Parts>(std::move(graph), std::move(executor));
  parts->weights = std::move(weights);
  // Weights that were packed are in no checkpoint.
  parts->is_packed = !substitutes.leaves.empty();
  return Model(std::move(parts));
}

Model load_model(const std::filesystem::path& path, const ExecutorOptions& options) {
  require(options.share_state_with == nullptr, ErrorKind::Value, "a loaded model cannot share an executor's state");
  InputFile file(path);
  SafetensorsReader reader(file);
  check_header(reader, file);
  loading(path, [&] { check_graph_entry(reader); });
  StateDict tensors = reader.read_tensors(is_packed_matrix);
  const GraphRecords records = loading(path, [&] { return take_graph(tensors); });
  Model model = assemble_model(records, std::move(tensors), path, options);
  model.executor().store().checkpoint_id = Metadata(reader.metadata())[std::string(kCheckpointNote)];
  return model;
}

}  // namespace hetu
