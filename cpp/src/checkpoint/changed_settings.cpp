#include "checkpoint/changed_settings.h"

#include <algorithm>

#include "runtime/servers/served_variables.h"
#include "train/step_gradients.h"
#include "train/update_rules.h"

namespace hetu {
namespace {

using Record = VariableStore::Record;

constexpr std::string_view kRunsStem = "hetu/gradient_sums.runs";
constexpr std::string_view kWeightStem = "hetu/gradient_sums.weight";

class SettingsAdapter {
 public:
  SettingsAdapter(const VariableStore& store, StoredTensors& tensors, std::string_view source, bool restarts_adam)
      : store_(store), tensors_(tensors), source_(source), restarts_adam_(restarts_adam) {
    for (const Record& record : store.records()) {
      wanted_.insert(record.name);
      if (record.role == StateSpec::Role::Trainable || record.role == StateSpec::Role::Frozen)
        variables_[record.key.node] = record.name;
    }
    for (const Node& node : store.scheduled_nodes()) {
      if (settings_of(node.data()).rule != nullptr) training_.push_back(node);
    }
  }

  void fit_slots() {
    std::set<int64_t> trained;
    std::set<const UpdateRule*> saved_rules;
    for (const Node& node : training_) {
      for (const Node& variable : variables_of(node)) trained.insert(variable.id());
      const UpdateRule* rule = settings_of(node.data()).rule;
      if (std::ranges::any_of(variables_, [&](const auto& item) { return !slots_in_file(item.second, *rule).empty(); }))
        saved_rules.insert(rule);
    }
    std::vector<Record> fresh;
    for (const Node& node : training_) {
      if (saved_rules.contains(settings_of(node.data()).rule)) find_fresh_slots(node, fresh);
    }
    for (const Record& record : fresh) start_afresh(record);
    for (const auto& [id, name] : variables_) {
      if (trained.contains(id)) continue;
      for (const UpdateRule* rule : saved_rules) drop(slots_in_file(name, *rule));
    }
  }

  /// A step goes on only if the file has all of its sums, or some would lack the runs before the save.
  bool fit_sums() {
    if (training_.empty()) return false;
    const int64_t unfinished = unfinished_steps();
    const bool lost_weights = drop(entries_of(std::string(kWeightStem)));
    for (const Node& node : training_) {
      if (node.data().attributes.integer("accumulate") == 1) continue;
      const std::vector<Record> sums = records_of(node.inputs()[given_inputs(node.data())]);
      // A worker lists the rows of a table that servers hold, and otherwise they are marked by floats.
      const auto is_saved = [&](const Record& record) {
        const auto saved = tensors_.find(record.name);
        const bool lists = store_.servers() != nullptr && store_.servers()->accumulation(record.key) != nullptr &&
                           record.key.slot % 2 == 0;
        return saved != tensors_.end() && lists == (saved->second.type().dtype == DType::Int64);
      };
      if (!lost_weights && std::ranges::all_of(sums, is_saved)) continue;
      for (const Record& record : sums) start_afresh(record);
    }
    drop(entries_of(std::string(kRunsStem)));
    for (const auto& [id, name] : variables_) {
      for (const std::string_view sum : {"sum", "rows"})
        drop(entries_of(message("{}{}.gradient.{}", kInternalPrefix, name, sum)));
    }
    return unfinished_steps() < unfinished;
  }

 private:
  static std::span<const Node> variables_of(const Node& training) {
    const auto count = static_cast<size_t>(training.data().attributes.integer("variables"));
    return std::span(training.inputs()).subspan(count, count);
  }

  std::vector<Record> records_of(const Node& node) const {
    std::vector<Record> records;
    for (int64_t slot = 0; slot < std::ssize(node.data().states); ++slot) {
      if (const auto record = store_.record({node.id(), slot})) records.push_back(*record);
    }
    return records;
  }

  /// The file's names that are `stem`, with or without the suffixes of namesakes and ranks.
  std::vector<std::string> entries_of(const std::string& stem) const {
    std::vector<std::string> names;
    if (tensors_.contains(stem)) names.push_back(stem);
    const std::string prefix = stem + ".";
    for (auto next = tensors_.lower_bound(prefix); next != tensors_.end() && next->first.starts_with(prefix); ++next)
      names.push_back(next->first);
    return names;
  }

  std::vector<std::string> slots_in_file(const std::string& variable, const UpdateRule& rule) const {
    return entries_of(message("{}{}.{}", kInternalPrefix, variable, rule.name));
  }

  bool is_positive(const std::string& name) {
    const auto entry = tensors_.find(name);
    return entry != tensors_.end() && entry->second.type().shape.empty() && entry->second.read().item() > 0;
  }

  int64_t unfinished_steps() {
    return std::ranges::count_if(entries_of(std::string(kRunsStem)),
                                 [&](const std::string& name) { return is_positive(name); });
  }

  void find_fresh_slots(const Node& training, std::vector<Record>& fresh) {
    const UpdateRule& rule = *settings_of(training.data()).rule;
    const std::vector<Record> states = records_of(training);
    std::vector<std::string> newcomers;
    auto slots = states.begin() + 1;
    for (const Node& variable : variables_of(training)) {
      const std::string& name = variables_.at(variable.id());
      if (slots_in_file(name, rule).empty()) {
        newcomers.push_back(name);
        fresh.insert(fresh.end(), slots, slots + std::ssize(rule.slots));
      }
      slots += std::ssize(rule.slots);
    }
    if (newcomers.empty() || &rule != &adam_rule() || !is_positive(states.front().name)) return;
    // With the bias correction of a late step, moments that start at zero make steps several times too long.
    require(restarts_adam_ || newcomers.size() == variables_of(training).size(), ErrorKind::Value,
            "{}: Adam did not train \"{}\" before the save, and its count of steps, which the variables of a training "
            "node share, would give it the wrong bias correction. To start this stage with a fresh optimizer, take "
            "the weights with load_state_dict(path)",
            source_, newcomers.front());
    fresh.insert(fresh.end(), states.begin(), states.end());
  }

  void start_afresh(const Record& record) {
    const StateSpec& spec = store_.owner(record.key).data().states[static_cast<size_t>(record.key.slot)];
    const TensorType type = spec.type.value_or(TensorType{});
    tensors_.insert_or_assign(record.name, StoredTensor::filled(type, spec.fill));
  }

  /// Removes those that the store has no use for, and says whether there were any.
  bool drop(const std::vector<std::string>& names) {
    size_t dropped = 0;
    for (const std::string& name : names) dropped += wanted_.contains(name) ? 0 : tensors_.erase(name);
    return dropped > 0;
  }

  const VariableStore& store_;
  StoredTensors& tensors_;
  std::string_view source_;
  bool restarts_adam_;
  std::set<std::string> wanted_;
  std::map<int64_t, std::string> variables_;  // names by id
  std::vector<Node> training_;
};

}  // namespace

bool adapt_to_settings(const VariableStore& store, StoredTensors& tensors, std::string_view source,
                       bool restarts_adam) {
  SettingsAdapter adapter(store, tensors, source, restarts_adam);
  adapter.fit_slots();
  return adapter.fit_sums();
}

}  // namespace hetu
