#include "runtime/variable_store.h"

#include <algorithm>
#include <bit>

#include "ops/variable.h"
#include "train/update_rules.h"

namespace hetu {
namespace {

const StateSpec& spec_of(const Node& owner, StateKey key) { return owner.data().states[static_cast<size_t>(key.slot)]; }

}  // namespace

VariableStore::VariableStore(Device default_device, uint64_t seed)
    : default_device_(default_device),
      seed_(Tensor::from(std::vector{std::bit_cast<int64_t>(seed)}, {}).to(default_device)),
      names_{"__metadata__"} {
  const auto add = [&](StateKey key, std::string_view name, const Tensor& tensor) {
    entries_[key].record = {key, message("{}{}", kInternalPrefix, name), "", StateSpec::Role::Internal, tensor};
    names_.insert(entries_[key].record.name);
  };
  add(kSeedKey, "seed", seed_);
  add(kRandomStepKey, "random_step", Tensor::full({}, 0, DType::Float64, default_device));
}

void VariableStore::adopt(const std::vector<Node>& nodes) {
  const std::scoped_lock guard(mutex_);
  std::vector<Node> fresh;
  for (const Node& node : nodes) {
    const NodeData& data = node.data();
    if (data.states.empty() && !data.op.traits.random) continue;
    if (!entries_.contains({data.id, 0}) && !random_numbers_.contains(data.id)) fresh.push_back(node);
  }
  std::ranges::sort(fresh, {}, &Node::id);

  std::vector<Entry> made;
  uint64_t variable_count = variable_count_;
  for (const Node& node : fresh) {
    int64_t slot = 0;
    for (const StateSpec& spec : node.data().states) {
      try {
        const Tensor tensor = spec.type ? initial_value(spec, *spec.type, variable_count) : Tensor();
        made.push_back({{{node.id(), slot++}, "", "", spec.role, tensor}, node});
      } catch (const Error& error) {
        throw error.about(node.data().str());
      }
    }
    if (is_variable(node.data())) ++variable_count;
  }

  variable_count_ = variable_count;
  for (const Node& node : fresh) {
    if (node.data().op.traits.random) random_numbers_.emplace(node.id(), std::ssize(random_numbers_));
  }
  for (const Entry& entry : made) entries_[entry.record.key] = entry;
}

void VariableStore::keep(const std::vector<Node>& nodes) {
  const std::scoped_lock guard(mutex_);
  std::set<int64_t> ids;
  for (const Node& node : nodes) {
    if (!node.data().states.empty()) ids.insert(node.id());
    if (node.data().op.traits.optimizes) scheduled_.emplace(node.id(), node);
  }
  // Variables come first, since other states are named after them.
  std::vector<Entry*> variables;
  std::vector<Entry*> others;
  for (auto& [key, entry] : entries_) {
    if (!ids.contains(key.node) || !entry.record.name.empty()) continue;
    (is_variable(entry.owner.data()) ? variables : others).push_back(&entry);
  }
  name_entries(variables);
  name_entries(others);
}

bool VariableStore::keeps(const Node& node) const {
  const std::scoped_lock guard(mutex_);
  return scheduled_.contains(node.id());
}

Tensor VariableStore::initial_value(const StateSpec& spec, const TensorType& type, uint64_t number) const {
  const Device device = spec.device.value_or(default_device_);
  if (spec.value.defined()) return spec.value.to(type.dtype).copy_to(device);
  if (spec.draw) return spec.draw(seed(), number).to(type.dtype).to(device);
  return Tensor::full(type.shape, spec.fill, type.dtype, device);
}

std::string VariableStore::wanted_name(const Entry& entry) const {
  const NodeData& owner = entry.owner.data();
  if (is_variable(owner)) return owner.given_name.empty() ? "variable" : owner.given_name;
  const StateSpec& spec = spec_of(entry.owner, entry.record.key);
  std::string subject(owner.op.name);
  if (spec.variable != nullptr) {
    subject = is_variable(*spec.variable) ? entries_.at({spec.variable->id, 0}).record.name : spec.variable->given_name;
  }
  return message("{}{}{}", spec.role == StateSpec::Role::Internal ? kInternalPrefix : "", subject, spec.suffix);
}

void VariableStore::name_entries(const std::vector<Entry*>& entries) {
  std::map<std::string, std::vector<Entry*>> namesakes;
  for (Entry* entry : entries) namesakes[entry->record.stem = wanted_name(*entry)].push_back(entry);
  // A name that only one wants is given out before any suffixed name could take it.
  std::erase_if(namesakes, [&](const auto& item) {
    if (item.second.size() > 1 || !names_.insert(item.first).second) return false;
    item.second.front()->record.name = item.first;
    return true;
  });
  for (const auto& [name, sharing] : namesakes) {
    int64_t suffix = 0;
    for (Entry* entry : sharing) {
      while (!names_.insert(message("{}.{}", name, suffix)).second) ++suffix;
      entry->record.name = message("{}.{}", name, suffix++);
    }
  }
}

int64_t VariableStore::random_number(const NodeData& node) const {
  const std::scoped_lock guard(mutex_);
  return random_numbers_.at(node.id);
}

Tensor VariableStore::tensor(StateKey key, const TensorType& type) {
  const std::scoped_lock guard(mutex_);
  Entry& entry = entries_.at(key);
  Tensor& tensor = entry.record.tensor;
  if (!tensor.defined()) tensor = initial_value(spec_of(entry.owner, key), type, 0);
  if (tensor.type() != type) {
    fail(ErrorKind::Shape, "{}: it keeps \"{}\" as {}, but this run needs {}", entry.owner.data(), entry.record.name,
         tensor.type(), type);
  }
  return tensor;
}

Tensor VariableStore::find(StateKey key) const {
  const std::scoped_lock guard(mutex_);
  const auto found = entries_.find(key);
  return found == entries_.end() ? Tensor() : found->second.record.tensor;
}

std::vector<VariableStore::Record> VariableStore::records() const {
  const std::scoped_lock guard(mutex_);
  std::vector<Record> records;
  records.reserve(entries_.size());
  for (const auto& [key, entry] : entries_) {
    if (!entry.record.name.empty()) records.push_back(entry.record);
  }
  return records;
}

std::map<std::string, std::shared_ptr<Scheduler>> VariableStore::schedules() const {
  const std::scoped_lock guard(mutex_);
  std::map<std::string, std::shared_ptr<Scheduler>> schedules;
  for (const auto& [id, node] : scheduled_) {
    schedules[message("{}schedule.{}", kInternalPrefix, schedules.size())] =
        static_cast<const OptimizerSettings&>(*node.data().payload).schedule();
  }
  return schedules;
}

int64_t& VariableStore::batches_consumed(const std::string& group) {
  const std::scoped_lock guard(mutex_);
  return batches_consumed_[group];
}

std::vector<std::string> VariableStore::loader_groups() const {
  const std::scoped_lock guard(mutex_);
  std::vector<std::string> groups;
  groups.reserve(batches_consumed_.size());
  for (const auto& [group, count] : batches_consumed_) groups.push_back(group);
  return groups;
}

uint64_t VariableStore::seed() const {
  int64_t seed = 0;
  Tensor::wrap(&seed, {}, DType::Int64).copy_from(seed_);
  return std::bit_cast<uint64_t>(seed);
}

}  // namespace hetu
