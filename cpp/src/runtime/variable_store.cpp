#include "runtime/variable_store.h"

#include <algorithm>
#include <bit>
#include <charconv>
#include <utility>

#include "core/convert.h"
#include "core/driver.h"
#include "core/dry_run.h"
#include "core/first_touch.h"
#include "hetu/graph/reading.h"
#include "ops/variable.h"
#include "primitives/precision/precision.h"
#include "runtime/job/resharding.h"
#include "runtime/namesakes.h"
#include "runtime/servers/served_variables.h"

namespace hetu {
namespace {

// Each replica draws its own values for a per-rank variable.
constexpr int kPerRankShift = 40;

const StateSpec& spec_of(const Node& owner, StateKey key) { return owner.data().states[static_cast<size_t>(key.slot)]; }

}  // namespace

VariableStore::VariableStore(Job job) : job(std::move(job)), seed_(this->job.seed), names_{"__metadata__"} {
  add_scalar(kSeedKey, "hetu/seed", Tensor::from(std::vector{std::bit_cast<int64_t>(seed_)}, {}));
  add_scalar(kRandomStepKey, "hetu/random_step", Tensor::full({}, 0, DType::Float64));
}

void VariableStore::add_scalar(StateKey key, std::string_view name, const Tensor& tensor,
                               std::optional<double> fallback) {
  const Tensor value = is_dry_run() ? Tensor() : tensor.to(job.device);
  entries_[key].record = {key, std::string(name), "", StateSpec::Role::Internal, value, fallback};
  names_.emplace(name);
}

void VariableStore::adopt(const std::vector<Node>& nodes, bool together) {
  const std::scoped_lock guard(mutex_);
  if (job.topology) job.topology->add(nodes);
  std::vector<Node> fresh;
  for (const Node& node : nodes) {
    const NodeData& data = node.data();
    if (data.states.empty() && !data.op.traits.random) continue;
    if (!entries_.contains({data.id, 0}) && !random_numbers_.contains(data.id)) fresh.push_back(node);
  }
  std::ranges::sort(fresh, {}, &Node::id);
  // Copies of a variable share the number that keys its random values.
  std::unordered_map<int64_t, uint64_t> numbers;
  uint64_t variable_count = variable_count_;
  for (const Node& node : fresh) {
    if (!is_variable(node.data()) || is_constant(node.data())) continue;
    const uint64_t own = variable_count++;
    if (!node.data().states.front().sampler) continue;
    const auto known = variable_numbers_.find(original_of(node.data()));
    numbers.emplace(original_of(node.data()), known != variable_numbers_.end() ? known->second : own);
  }
  const auto number_of = [&](const NodeData& node) {
    const auto found = numbers.find(original_of(node));
    return found != numbers.end() ? found->second : 0;
  };
  if (job.servers) job.servers->adopt(fresh, seed_, number_of);

  std::vector<Entry> made;
  for (const Node& node : fresh) {
    for (int64_t slot = 0; slot < std::ssize(node.data().states); ++slot) {
      try {
        made.push_back(new_entry(node, slot, number_of(node.data()), made));
      } catch (const Error& error) {
        throw error.about(node.data().str());
      }
    }
  }

  for (const Entry& entry : made) {
    if (together && is_variable(entry.owner.data()) && !is_constant(entry.owner.data()))
      job.equalise(entry.owner.data(), entry.record.sharding, entry.record.tensor);
  }
  if (together) replicas.compare_constants(fresh);
  variable_count_ = variable_count;
  variable_numbers_.merge(numbers);
  for (const Node& node : fresh) {
    if (node.data().op.traits.random) random_numbers_.emplace(node.id(), std::ssize(random_numbers_));
  }
  for (const Entry& entry : made) {
    entries_[entry.record.key] = entry;
    if (spec_of(entry.owner, entry.record.key).borrowed) exposed_ = true;
  }
  for (const Node& node : nodes) {
    if (is_variable(node.data())) ++entries_.at({node.id(), 0}).adopters;
  }
}

void VariableStore::release(const std::vector<Node>& nodes) {
  std::set<int64_t> written;
  for (const Node& node : nodes) {
    for (const Node& variable : written_by(node)) written.insert(variable.id());
    for (const StateSpec& spec : node.data().states) {
      if (spec.variable != nullptr) written.insert(spec.variable->id);
    }
  }
  const std::scoped_lock guard(mutex_);
  for (const Node& node : nodes) {
    if (!is_variable(node.data()) || written.contains(node.id())) continue;
    Entry& entry = entries_.at({node.id(), 0});
    if (--entry.adopters == 0 && entry.record.name.empty() && !entry.record.remote) entries_.erase({node.id(), 0});
  }
}

void VariableStore::keep(const std::vector<Node>& nodes, const Precision& precision) {
  const std::scoped_lock guard(mutex_);
  keep_precision_state(nodes, precision);
  std::set<int64_t> ids;
  for (const Node& node : nodes) {
    if (!node.data().states.empty() && !is_constant(node.data())) ids.insert(node.id());
    if (node.data().op.traits.optimizes) scheduled_.emplace(node.id(), node);
  }
  // Variables come first, since other states are named after them.
  std::vector<Entry*> variables;
  std::vector<Entry*> others;
  for (auto& [key, entry] : entries_) {
    if (!ids.contains(key.node) || key.slot < 0 || !entry.record.name.empty()) continue;
    (is_variable(entry.owner.data()) ? variables : others).push_back(&entry);
  }
  name_entries(variables);
  name_entries(others);
}

void VariableStore::keep_precision_state(const std::vector<Node>& nodes, const Precision& precision) {
  if (precision.scales_loss() && !entries_.contains(kLossScaleKey)) {
    const auto add = [&](StateKey key, std::string_view suffix, double value) {
      // A scale that does not adapt is an option, which no checkpoint overrides.
      const std::string name = precision.adapts_loss_scale() ? message("{}{}", kLossScalePrefix, suffix) : "";
      add_scalar(key, name, Tensor::full({}, value, DType::Float64), value);
    };
    add(kLossScaleKey, "", precision.initial_loss_scale());
    add(kGoodStepsKey, ".good_steps", 0);
    add(kBadStepsKey, ".bad_steps", 0);
  }
  if (precision.numerics != Numerics::Flex16) return;
  std::vector<Node> sorted = nodes;
  std::ranges::sort(sorted, {}, &Node::id);
  for (const Node& node : sorted) {
    if (flex_stems_.contains(node.id())) continue;
    const std::string stem =
        message("{}{}.{}", kFlexPrefix, node.operator_name(), flex_counts_[node.operator_name()]++);
    flex_stems_[node.id()] = stem;
    flex_nodes_[stem] = node.id();
  }
}

void VariableStore::note_uses(const std::vector<Node>& outputs) {
  const std::scoped_lock guard(mutex_);
  std::vector<Namesake> namesakes;
  for (const Node& node : topological_order(outputs)) {
    if (!is_variable(node.data())) continue;
    const Record& record = entries_.at({node.id(), 0}).record;
    if (record.name != record.stem && !uses_.contains(std::string(kUsePrefix) + record.name))
      namesakes.push_back({node, record.name, record.stem});
  }
  uses_.merge(describe_uses(outputs, namesakes));
}

Metadata VariableStore::uses() const {
  const std::scoped_lock guard(mutex_);
  return uses_;
}

bool VariableStore::keeps(const Node& node) const {
  const std::scoped_lock guard(mutex_);
  return scheduled_.contains(node.id());
}

VariableStore::Entry VariableStore::new_entry(const Node& node, int64_t slot, uint64_t number,
                                              std::span<const Entry> made) const {
  const NodeData& owner = node.data();
  const StateSpec& spec = owner.states[static_cast<size_t>(slot)];
  Record record{.key = {owner.id, slot}, .role = spec.role, .whole = spec.type};
  if (job.servers) record.remote = job.servers->tensor(record.key);
  if (record.remote || (job.servers && job.servers->accumulation(record.key) != nullptr)) return {record, node};
  if (spec.type && has_dynamic_rows(*spec.type)) {
    record.column = new_column(owner, spec, number, made);
    return {record, node};
  }
  record.sharding = sharding_of(owner, slot);
  if (job.topology && job.topology->is_per_rank(owner))
    number += static_cast<uint64_t>(job.topology->workers.replica()) << kPerRankShift;
  const bool is_elsewhere = !record.sharding.everywhere() && !record.sharding.mesh.has(job.topology->workers.rank());
  if (is_dry_run() || !spec.type || is_elsewhere) return {record, node};
  const bool whole = record.sharding.splits.empty();
  const auto loan = whole && !spec.borrowed && job.place(spec.device).is_cpu() ? spec.value.lend(*spec.type) : nullptr;
  record.tensor = loan ? loan->tensor : initial_value(spec, *spec.type, record.sharding, number);
  // In a job, other workers' values may arrive in it.
  if (loan && job.topology) loan->keep();
  return {record, node, loan};
}

DynamicColumn VariableStore::new_column(const NodeData& owner, const StateSpec& spec, uint64_t number,
                                        std::span<const Entry> made) const {
  const TensorType type = spec.type.value_or(TensorType{});
  if (spec.dynamic) {
    const bool is_alone = !job.topology || job.topology->workers.size() == 1 || spec.role != StateSpec::Role::Trainable;
    require(is_alone && !job.options.parallel && !job.options.pipeline, ErrorKind::Value,
            "workers can train a dynamic table only on parameter servers. Use comm_mode='Hybrid' or 'PS', with no "
            "parallel and no pipeline");
    return {std::make_shared<DynamicTable>(DynamicSpec{type, *spec.dynamic, spec.sampler, seed_, number, spec.fill})};
  }
  require(spec.variable != nullptr, ErrorKind::Value, "{} cannot keep a dynamic table", owner);
  const StateKey values{spec.variable->id, 0};
  const auto fresh = std::ranges::find(made, values, [](const Entry& entry) { return entry.record.key; });
  const auto table = (fresh != made.end() ? *fresh : entries_.at(values)).record.column.table;
  return {table, table->add_column(type, spec.fill)};
}

DynamicColumn VariableStore::dynamic_column(StateKey key) const {
  const std::scoped_lock guard(mutex_);
  const auto found = entries_.find(key);
  return found == entries_.end() ? DynamicColumn{} : found->second.record.column;
}

Sharding VariableStore::sharding_of(const NodeData& owner, int64_t slot) const {
  if (!job.divided()) return {};
  const Shape shape = owner.states[static_cast<size_t>(slot)].type.value_or(TensorType{}).shape;
  return job.topology->in_all_replicas(job.topology->state_sharding(owner, static_cast<size_t>(slot), shape));
}

Tensor VariableStore::initial_value(const StateSpec& spec, const TensorType& type, const Sharding& sharding,
                                    uint64_t number) const {
  const Device device = job.place(spec.device);
  const int place = sharding.everywhere() ? 0 : sharding.mesh.place_of(job.topology->workers.rank());
  const Shape shape = sharding.shape_at(place, type.shape);
  if (spec.borrowed) return spec.value.tensor().to(device);
  if (spec.value.defined()) {
    const Tensor copy = resident_tensor({type.dtype, shape}, device);
    spec.value.read([&](const Tensor& value) {
      copy.copy_from(shape == type.shape ? value : shard_of(value.reshaped(type.shape), sharding, place));
    });
    // Or every worker would go on holding all of it.
    if (const auto whole = shape != type.shape ? spec.value.lend(type) : nullptr) whole->keep();
    return copy;
  }
  if (!spec.sampler) {
    const Tensor filled = resident_tensor({type.dtype, shape});
    converter(type.dtype, DType::Float64)(filled.data(), 1, &spec.fill, 0, filled.elements());
    return filled.to(device);
  }
  const Tensor drawn = Tensor::empty({shape.elements()}, DType::Float32);
  sharding.runs_at(place, type.shape).for_each(0, drawn.elements(), [&](int64_t source, int64_t target, int64_t count) {
    spec.sampler->draw(drawn.rows(target, count).values<float>(), seed(), number, source);
  });
  return drawn.reshaped(shape).to(type.dtype).to(device);
}

void VariableStore::rearrange(const Arrangement& arrangement) {
  const std::scoped_lock guard(mutex_);
  job.topology->rearrange(arrangement);
  // Stages take turns, so that none has its new shards beside all of its old ones.
  std::multimap<size_t, Entry*> moves;
  std::map<int, size_t> bytes_by_stage;
  for (auto& [key, entry] : entries_) {
    if (!job.divided() || !entry.owner.defined() || !entry.record.whole) continue;
    const int stage = sharding_of(entry.owner.data(), key.slot).mesh.rank_at(0);
    moves.emplace(bytes_by_stage[stage] += entry.record.whole->bytes(), &entry);
  }
  for (const auto& [turn, entry] : moves) {
    Record& record = entry->record;
    const Sharding from = std::exchange(record.sharding, sharding_of(entry->owner.data(), record.key.slot));
    if (from == record.sharding || is_dry_run()) continue;
    const Origin origin{&entry->owner.data(), job.place(spec_of(entry->owner, record.key).device)};
    record.tensor = reshard(record.tensor, record.whole.value_or(TensorType{}), from, record.sharding,
                            job.topology->workers, origin);
    entry->loan.reset();
    derived.note_writes({&record.key, 1});
    watches.note_all(record.key);
    driver_for(origin.device).memory().release_cache();
  }
}

std::optional<Communicator> VariableStore::communicator() const {
  return job.divided() ? std::optional(Communicator::world()) : std::nullopt;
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
  if (is_dynamic(node))
    return static_cast<int64_t>(variable_numbers_.contains(original_of(node)) ? variable_numbers_.at(original_of(node))
                                                                              : 0);
  return random_numbers_.at(node.id);
}

void VariableStore::set_random_number(const NodeData& node, int64_t number) {
  const std::scoped_lock guard(mutex_);
  if (!is_dynamic(node)) {
    random_numbers_[node.id] = number;
    return;
  }
  variable_numbers_[original_of(node)] = static_cast<uint64_t>(number);
  if (const auto table = entries_.at({node.id, 0}).record.column.table)
    table->spec.number = static_cast<uint64_t>(number);
}

Tensor VariableStore::tensor(StateKey key, const TensorType& type) {
  const std::scoped_lock guard(mutex_);
  if (key.slot < 0 && !entries_.contains(key)) {
    // Only a plan knows which tensors a node makes.
    const auto stem = flex_stems_.find(key.node);
    const std::string name = stem == flex_stems_.end() ? "" : message("{}.{}", stem->second, flex_site(key));
    const Tensor zeros = Tensor::full(type.shape, 0, type.dtype, job.device);
    entries_[key].record = {key, name, "", StateSpec::Role::Internal, zeros};
  }
  Entry& entry = entries_.at(key);
  Tensor& tensor = entry.record.tensor;
  require(!entry.record.column.table, ErrorKind::Value, "\"{}\" is a dynamic table, and no tensor. Use state_dict",
          entry.record.name);
  if (!tensor.defined()) tensor = initial_value(spec_of(entry.owner, key), type, {}, 0);
  if (tensor.type() != type) {
    fail(ErrorKind::Shape, "{}: it keeps \"{}\" as {}, but this run needs {}", entry.owner.data(), entry.record.name,
         tensor.type(), type);
  }
  return tensor;
}

void VariableStore::own(StateKey key) {
  const std::scoped_lock guard(mutex_);
  const auto found = entries_.find(key);
  if (found == entries_.end() || !found->second.loan) return;
  found->second.loan->keep();
  found->second.loan.reset();
}

void VariableStore::write(StateKey key, const Tensor& value) {
  const Tensor target = tensor(key, value.type());
  own(key);
  derived.note_writes({&key, 1});
  watches.note_all(key);
  target.copy_from(value);
}

void VariableStore::expose(StateKey key) {
  own(key);
  exposed_ = true;
  derived.note_exposure(key);
  watches.note_exposure(key);
}

Tensor VariableStore::find(StateKey key) const {
  const std::scoped_lock guard(mutex_);
  const auto found = entries_.find(key);
  return found == entries_.end() ? Tensor() : found->second.record.tensor;
}

std::optional<VariableStore::Record> VariableStore::record(StateKey key) const {
  const std::scoped_lock guard(mutex_);
  const auto found = entries_.find(key);
  return found == entries_.end() || found->second.record.name.empty() ? std::nullopt
                                                                      : std::optional(found->second.record);
}

Node VariableStore::owner(StateKey key) const {
  const std::scoped_lock guard(mutex_);
  return entries_.at(key).owner;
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

std::vector<Node> VariableStore::scheduled_nodes() const {
  const std::scoped_lock guard(mutex_);
  std::vector<Node> nodes;
  nodes.reserve(scheduled_.size());
  for (const auto& [id, node] : scheduled_) nodes.push_back(node);
  return nodes;
}

std::optional<StateKey> VariableStore::flex_key_named(std::string_view name) const {
  const std::scoped_lock guard(mutex_);
  const size_t dot = name.rfind('.');
  const auto node = flex_nodes_.find(name.substr(0, dot));
  const std::string number(name.substr(dot + 1));
  uint32_t site = 0;
  std::from_chars(number.data(), number.data() + number.size(), site);
  if (node == flex_nodes_.end() || std::to_string(site) != number) return std::nullopt;
  return flex_key(node->second, site);
}

void VariableStore::forget_flex_scales() {
  const std::scoped_lock guard(mutex_);
  for (const auto& [key, entry] : entries_) {
    const Tensor& state = entry.record.tensor;
    if (key.slot >= 0) continue;
    derived.note_writes({&key, 1});
    watches.note_all(key);
    state.copy_from(Tensor::full(state.shape(), 0, state.dtype()));
  }
}

double VariableStore::loss_scale() const {
  const Tensor scale = find(kLossScaleKey);
  return scale.defined() ? scale.item() : 1;
}

void VariableStore::refresh_seed() {
  Tensor::wrap(&seed_, {}, DType::Int64).copy_from(find(kSeedKey));
  const std::scoped_lock guard(mutex_);
  for (const auto& [key, entry] : entries_) {
    if (entry.record.column.table) entry.record.column.table->spec.seed = seed_;
  }
}

}  // namespace hetu
