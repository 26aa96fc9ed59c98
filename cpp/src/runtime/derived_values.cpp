#include "runtime/derived_values.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "compile/plan.h"
#include "graph/operator.h"

namespace hetu {
namespace {

using Source = Derivation::Operand::Source;

template <class Holds>
bool reads_state(const Derivation& derivation, const Holds& holds) {
  return std::ranges::any_of(derivation.inputs, [&](const Derivation::Operand& input) {
    return input.source == Source::State && holds(input.key);
  });
}

Tensor allocate_for(const NodeData& node, const TensorType& type, Device device) {
  try {
    return Tensor::empty(type.shape, type.dtype, device);
  } catch (const Error& error) {
    throw error.about(node.str());
  }
}

}  // namespace

template <class IsSource, class Visit>
void DerivedValues::visit_dependents(const IsSource& is_source, const Visit& visit) {
  for (auto& [number, entry] : entries_) {
    entry.reached = std::ranges::any_of(entry.parents, &Entry::reached) || reads_state(entry.derivation, is_source);
    if (entry.reached) visit(entry);
  }
}

template <class IsWritten>
void DerivedValues::make_stale(const IsWritten& is_written) {
  const std::scoped_lock lock(mutex_);
  if (tensor_count_ == 0) return;
  visit_dependents(is_written, [&](Entry& entry) {
    for (Output& output : entry.outputs) {
      // What is made again between every two writes keeps its memory, so that such runs allocate nothing.
      if (output.current.exchange(false) || output.renewed || !output.tensor.defined()) continue;
      output.tensor = {};
      --tensor_count_;
    }
  });
}

void DerivedValues::note_writes(std::span<const StateKey> keys) {
  make_stale([&](StateKey key) { return std::ranges::binary_search(keys, key); });
}

void DerivedValues::note_writes_of_all() {
  make_stale([](StateKey) { return true; });
}

void DerivedValues::note_exposure(StateKey key) {
  const std::scoped_lock lock(mutex_);
  if (!exposed_.insert(key).second) return;
  visit_dependents([&](StateKey read) { return read == key; }, [](Entry& entry) {
    entry.exposed = true;
    for (Output& output : entry.outputs) output.current = false;
  });
}

DerivedValues::Entry& DerivedValues::acquire(Derivation derivation, std::vector<Entry*> parents) {
  const size_t hash = derivation.hash();
  for (auto [known, end] = by_hash_.equal_range(hash); known != end; ++known) {
    if (known->second->derivation != derivation) continue;
    ++known->second->plans;
    return *known->second;
  }
  std::vector<Output> outputs(derivation.outputs.size());
  Entry& entry = entries_[next_number_];
  entry.number = next_number_++;
  entry.exposed = std::ranges::any_of(parents, &Entry::exposed) ||
                  reads_state(derivation, [&](StateKey key) { return exposed_.contains(key); });
  entry.derivation = std::move(derivation);
  entry.parents = std::move(parents);
  entry.outputs = std::move(outputs);
  entry.plans = 1;
  try {
    by_hash_.emplace(hash, &entry);
  } catch (...) {
    entries_.erase(entry.number);
    throw;
  }
  return entry;
}

void DerivedValues::release(Entry& entry) {
  if (--entry.plans > 0) return;
  for (const Output& output : entry.outputs) tensor_count_ -= output.tensor.defined() ? 1 : 0;
  auto known = by_hash_.equal_range(entry.derivation.hash()).first;
  while (known->second != &entry) ++known;
  by_hash_.erase(known);
  entries_.erase(entries_.find(entry.number));
}

Prologue::Prologue(Plan& plan, DerivedValues& values) : values_(values) {
  entries_.reserve(plan.first_step);
  const std::scoped_lock lock(values_.mutex_);
  try {
    for (Derivation& derivation : std::exchange(plan.derivations, {})) add_step(plan, std::move(derivation));
  } catch (...) {
    release_all();
    throw;
  }
}

Prologue::~Prologue() {
  const std::scoped_lock lock(values_.mutex_);
  release_all();
}

void Prologue::release_all() {
  for (Entry* entry : entries_) values_.release(*entry);
}

void Prologue::add_step(const Plan& plan, Derivation derivation) {
  const size_t step = entries_.size();
  const auto kept_region = [&](size_t writer, size_t output) -> std::optional<size_t> {
    const size_t region = std::span(plan.steps[writer].arguments).last(entries_[writer]->outputs.size())[output].region;
    return plan.regions[region].storage == Storage::Derived ? std::optional(region) : std::nullopt;
  };
  std::vector<Entry*> parents;
  for (Derivation::Operand& input : derivation.inputs) {
    if (input.source != Source::Step) continue;
    if (!kept_region(input.step, input.output)) reads_.push_back({step, input.step});
    input.step = parents.emplace_back(entries_[input.step])->number;
  }
  Entry& entry = *entries_.emplace_back(&values_.acquire(std::move(derivation), std::move(parents)));
  for (size_t output = 0; output < entry.outputs.size(); ++output) {
    const std::optional<size_t> index = kept_region(step, output);
    if (!index) continue;
    const Region& region = plan.regions[*index];
    kept_.push_back({*index, step, &entry.outputs[output], region.type, region.node, region.in_commit});
    entry.outputs[output].renewed |= region.in_commit;
  }
}

bool Prologue::bind_if_current(std::span<char*> bases) const {
  return std::ranges::all_of(kept_, [&](const Kept& kept) {
    if (!kept.output->current) return false;
    bases[kept.region] = static_cast<char*>(kept.output->tensor.data());
    return true;
  });
}

/// Returns whether the steps will write what others can use.
bool Prologue::prepare(std::span<char*> bases, Scratch& scratch) const {
  std::vector<bool>& needed = scratch.needed;
  needed.assign(entries_.size(), false);
  for (const Kept& kept : kept_) needed[kept.step] = needed[kept.step] || !kept.output->current;
  for (const auto& read : std::views::reverse(reads_)) {
    if (needed[read.step]) needed[read.writer] = true;
  }
  bool shares = false;
  size_t taken = 0;
  for (const Kept& kept : kept_) {
    const Entry& entry = *entries_[kept.step];
    const Device device = entry.derivation.device;
    Tensor* tensor = &kept.output->tensor;
    // Others may be reading a current value, so a step that makes it along with a stale one writes elsewhere.
    if (entry.exposed || (needed[kept.step] && kept.output->current)) {
      if (taken == scratch.tensors.size()) scratch.tensors.emplace_back();
      tensor = &scratch.tensors[taken++];
      if (!tensor->defined() || tensor->bytes() < kept.type.bytes() || tensor->device() != device)
        *tensor = allocate_for(*kept.node, kept.type, device);
    } else if (!kept.output->current) {
      shares = true;
      if (!tensor->defined()) {
        *tensor = allocate_for(*kept.node, kept.type, device);
        ++values_.tensor_count_;
      }
    }
    bases[kept.region] = static_cast<char*>(tensor->data());
  }
  return shares;
}

void Prologue::publish() const {
  for (const Kept& kept : kept_) kept.output->current = !entries_[kept.step]->exposed;
}

void Prologue::renew() const {
  if (std::ranges::none_of(kept_, &Kept::in_commit)) return;
  const std::scoped_lock lock(values_.mutex_);
  for (const Kept& kept : kept_) {
    if (kept.in_commit) kept.output->current = !entries_[kept.step]->exposed;
  }
}

size_t Prologue::own_bytes() const {
  size_t bytes = 0;
  for (const Kept& kept : kept_) bytes += entries_[kept.step]->plans == 1 ? kept.type.bytes() : 0;
  return bytes;
}

}  // namespace hetu
