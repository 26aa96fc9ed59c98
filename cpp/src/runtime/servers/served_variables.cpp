#include "runtime/servers/served_variables.h"

#include "ops/variable.h"
#include "parallel/topology.h"
#include "train/step_gradients.h"

namespace hetu {
namespace {

bool is_optimizer(const NodeData& node) {
  const auto* settings = dynamic_cast<const OptimizerSettings*>(node.payload.get());
  return settings != nullptr && settings->rule != nullptr;
}

}  // namespace

ServedVariables::ServedVariables(std::shared_ptr<ServerClient> client, const Distribution& distribution,
                                 const Topology& topology)
    : client_(std::move(client)),
      topology_(topology),
      averages_(distribution.grad_reduce != GradReduce::Sum),
      link_(client_, distribution.servers, averages_) {}

uint64_t ServedVariables::shared_seed(uint64_t own) const {
  const std::string first = client_->all_gather(std::to_string(own)).front();
  return first.empty() ? own : std::stoull(first);
}

void ServedVariables::adopt(const std::vector<Node>& fresh, uint64_t seed,
                            const std::function<uint64_t(const NodeData&)>& number_of) {
  declare(fresh, seed, number_of);
  for (const Node& node : fresh) {
    if (is_optimizer(node.data())) learn_optimizer(node.data());
  }
}

void ServedVariables::declare(const std::vector<Node>& fresh, uint64_t seed,
                              const std::function<uint64_t(const NodeData&)>& number_of) {
  using Kind = ServedTensor::Kind;
  std::vector<ServedTensor> tensors;
  std::vector<int64_t> ids;
  for (const Node& node : fresh) {
    if (!is_variable(node.data()) || is_constant(node.data())) continue;
    const uint64_t own_number = number_of(node.data());
    const bool table = topology_.is_table(node.data());
    if (!topology_.on_servers(node.data()) || holds(node.data())) continue;
    const StateSpec& spec = node.data().states.front();
    const TensorType& type = node.data().types.front();
    require(!type.shape.empty(), ErrorKind::Type, "{}: it is {}, but servers hold only what has an axis", node.data(),
            type);
    const bool cached = table && link_.options().cache;
    require(!cached || type.dtype != DType::Float64, ErrorKind::Type, "{}: it is {}, but a cache holds float32",
            node.data(), type);
    Kind kind = table ? Kind::Table : Kind::Dense;
    if (cached) kind = Kind::VersionedTable;
    if (spec.dynamic) kind = Kind::DynamicTable;
    const Tensor value = spec.value.defined() ? spec.value.tensor().to(cpu()).to(type.dtype) : Tensor();
    tensors.push_back({client_->fresh_key(), kind, type, value, spec.sampler, seed, own_number, spec.fill,
                       spec.dynamic.value_or(DynamicTableOptions{})});
    ids.push_back(node.id());
  }
  if (tensors.empty()) return;
  client_->declare(tensors);
  for (size_t i = 0; i < ids.size(); ++i) {
    link_.add(ids[i], tensors[i]);
    add({ids[i], 0}, tensors[i].type, tensors[i].key, 0);
  }
}

void ServedVariables::learn_optimizer(const NodeData& training) {
  const OptimizerSettings& settings = settings_of(training);
  const UpdateRule& rule = *settings.rule;
  const auto count = static_cast<size_t>(training.attributes.integer("variables"));
  for (size_t index = 0; index < count; ++index) {
    const NodeData& variable = training.inputs[count + index].data();
    const std::shared_ptr<RemoteTensor> value = tensor({variable.id, 0});
    if (!value) continue;
    if (training.attributes.integer("accumulate") > 1 && holds_table(variable)) {
      const StateKey marks = marks_of_sum(training.inputs[given_inputs(training)].data(), index);
      RowSums* sums = &link_.variable(variable.id).accumulated;
      const std::scoped_lock lock(mutex_);
      accumulations_[marks] = accumulations_[{marks.node, marks.slot - 1}] = sums;
    }
    const UpdateRule*& known = link_.variable(variable.id).rule;
    require(known == nullptr || (known == &rule && rule.slots.empty()), ErrorKind::Value,
            "{}: servers hold {} with the state of another training node. Use one node for each variable", training,
            variable);
    known = &rule;
    ServedRule served{std::string(rule.name), {settings.hyper.begin(), settings.hyper.end()}};
    served.hyper.erase("l2reg");  // it travels with each push
    for (size_t number = 0; number < rule.slots.size(); ++number) {
      const size_t slot = 1 + index * rule.slots.size() + number;
      served.slot_fill = training.states[slot].fill;
      add({training.id, static_cast<int64_t>(slot)}, *training.states[slot].type, value->key,
          static_cast<int>(1 + number));
    }
    client_->set_rule(value->key, served);
  }
}

void ServedVariables::forget() {
  link_.forget();
  if (het_pipe_) het_pipe_->restart();
}

const HetPipe& ServedVariables::het_pipe(const VariableStore& store) {
  if (!het_pipe_) het_pipe_.emplace(client_, store, averages_ ? 1.0 / topology_.workers.replica_count() : 1);
  return *het_pipe_;
}

void ServedVariables::add(StateKey key, const TensorType& type, int64_t served_key, int state) {
  const std::scoped_lock lock(mutex_);
  tensors_[key] = std::make_shared<RemoteTensor>(RemoteTensor{type, client_, served_key, state});
}

bool ServedVariables::holds_table(const NodeData& variable) const {
  return holds(variable) && (topology_.is_table(variable) || is_dynamic(variable));
}

RowSums* ServedVariables::accumulation(StateKey key) const {
  const std::scoped_lock lock(mutex_);
  const auto found = accumulations_.find(key);
  return found == accumulations_.end() ? nullptr : found->second;
}

std::shared_ptr<RemoteTensor> ServedVariables::tensor(StateKey key) const {
  const std::scoped_lock lock(mutex_);
  const auto found = tensors_.find(key);
  return found == tensors_.end() ? nullptr : found->second;
}

}  // namespace hetu
