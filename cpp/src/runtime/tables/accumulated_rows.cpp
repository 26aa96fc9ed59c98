#include "runtime/tables/accumulated_rows.h"

#include <algorithm>

#include "core/dry_run.h"
#include "ops/variable.h"
#include "train/step_gradients.h"

namespace hetu {
namespace {

// Below these many elements a pass over the sum costs less than sorting ids does.
constexpr int64_t kLeastOnCpu = int64_t{1} << 18;
constexpr int64_t kLeastOnGpu = int64_t{1} << 26;
constexpr int64_t kShortestList = 256;

bool is_large_table(const NodeData& variable, const std::set<int64_t>& looked_up, const VariableStore& store) {
  if (is_dynamic(variable)) return store.dynamic_table(variable.id) != nullptr;
  const bool on_cpu = store.job.place(variable.site.device).is_cpu();
  return looked_up.contains(variable.id) && (is_dry_run() || store.find({variable.id, 0}).defined()) &&
         variable.types.front().shape.elements() >= (on_cpu ? kLeastOnCpu : kLeastOnGpu);
}

}  // namespace

void AccumulatedRows::find(const std::vector<Node>& order, VariableStore& store) {
  // Otherwise no worker need have a whole sum.
  const Job& job = store.job;
  if (job.options.parallel || job.options.pipeline || (job.topology && job.topology->places_workers())) return;
  std::set<int64_t> looked_up;
  std::map<int64_t, int64_t> needed_from;  // by the node of the sums
  for (const Node& node : order) {
    const NodeData& data = node.data();
    if (data.op.traits.looks_up) looked_up.insert(data.inputs[0].id());
    for (const Node& input : data.inputs) {
      if (input.data().op.traits.record_kind != RecordKind::GradientSums) continue;
      const int64_t first = data.op.traits.optimizes ? data.attributes.integer("accumulate") - 1 : 0;
      int64_t& least = needed_from.try_emplace(input.id(), first).first->second;
      least = std::min(least, first);
    }
  }
  for (const Node& node : order) {
    for (size_t i = 0; needed_from.contains(node.id()) && i < node.inputs().size(); ++i) {
      const NodeData& variable = node.inputs()[i].data();
      if (!is_large_table(variable, looked_up, store)) continue;
      sums_.push_back({marks_of_sum(node.data(), i), needed_from[node.id()], store.dynamic_table(variable.id)});
    }
  }
}

std::vector<StateKey> AccumulatedRows::keys() const {
  std::vector<StateKey> keys;
  std::ranges::transform(sums_, std::back_inserter(keys), &Sum::marks);
  return keys;
}

std::vector<int64_t> AccumulatedRows::marked_rows(const Sum& sum, const VariableStore& store) {
  if (sum.written && !sum.written->all) return sum.written->ids();
  // After a load, or on a GPU.
  const Tensor marks = sum.table ? sum.table->column(store.dynamic_column(sum.marks).number, sum.table->size())
                                 : store.find(sum.marks).to(cpu());
  const Tensor flags = marks.to(DType::Bool);
  std::vector<int64_t> ids;
  for (int64_t row = 0; row < flags.elements(); ++row) {
    if (static_cast<const bool*>(flags.data())[row]) ids.push_back(row);
  }
  return ids;
}

void AccumulatedRows::list(std::vector<Tensor>& lists, VariableStore& store) {
  lists.clear();
  if (sums_.empty()) return;
  const std::scoped_lock lock(mutex_);
  for (Sum& sum : sums_) {
    const double runs = is_dry_run() ? 0 : store.find({sum.marks.node, 0}).item();
    if (runs == 0) sum.written = store.watches.watch(sum.marks);
    if (runs == 0 || runs < static_cast<double>(sum.needed_from)) {
      lists.push_back(Tensor::empty({0}, DType::Int64));
      continue;
    }
    std::vector<int64_t> ids = marked_rows(sum, store);
    if (std::ssize(ids) >= sum.capacity) sum.capacity = std::max(std::ssize(ids) + std::ssize(ids) / 4, kShortestList);
    ids.resize(static_cast<size_t>(sum.capacity), -1);
    lists.push_back(Tensor::from(ids, {sum.capacity}));
  }
}

}  // namespace hetu
