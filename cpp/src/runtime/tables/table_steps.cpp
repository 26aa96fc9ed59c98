#include "runtime/tables/table_steps.h"

#include <algorithm>

#include "core/dry_run.h"
#include "core/parallel.h"
#include "graph/rewrite.h"
#include "hetu/core/settings.h"
#include "primitives/along_axis.h"
#include "primitives/tables/embedding.h"
#include "train/step_gradients.h"

namespace hetu {
namespace {

constexpr int64_t kKeysForThread = 1024;

bool finds_rows(const Instruction& instruction) { return instruction.is(kFindRows); }

/// Calls `use` for each item, on as many threads as their keys are worth.
template <class Item, class Use>
void for_each_table(const std::vector<Item>& items, int64_t keys, const Use& use) {
  std::atomic<size_t> next = 0;
  const int threads = static_cast<int>(std::min<int64_t>(num_threads(), std::ssize(items)));
  parallel_parts(parts_for(keys, kKeysForThread, std::max(threads, 1)), [&](int /*part*/) {
    for (size_t i = next++; i < items.size(); i = next++) use(items[i]);
  });
}

}  // namespace

std::shared_ptr<const TableSteps> TableSteps::rewrite(Graph& graph, VariableStore& store) {
  if (std::ranges::none_of(graph.order, [](const Instruction* each) { return finds_rows(*each); })) return nullptr;
  return std::make_shared<TableSteps>(graph, store);
}

TableSteps::TableSteps(Graph& graph, VariableStore& store) : store_(store) {
  remove_dead(graph);
  find_trained(graph);
  replace_in_waves(graph, finds_rows, [&](const Wave& wave) { return emit_wave(graph, wave); });
}

void TableSteps::find_trained(const Graph& graph) {
  for (const Instruction* write : graph.order) {
    const NodeData& training = *write->origin.node;
    if (!write->is(kAssignRows) || training.op.traits.record_kind != RecordKind::Optimizer) continue;
    const auto table = store_.dynamic_table(key_of(*write->targets[0].producer).node);
    if (!table) continue;
    Trained& trained = trained_.emplace_back(Trained{table});
    if (training.attributes.integer("accumulate") > 1) trained.runs = {training.inputs[given_inputs(training)].id(), 0};
  }
}

Values TableSteps::emit_wave(Graph& graph, const Wave& wave) {
  std::vector<Search> searches;
  Values inputs;
  std::vector<TensorType> types;
  int64_t keys = 0;
  for (const Instruction* find : wave) {
    const auto table = store_.dynamic_table(find->attributes.integer("table"));
    const auto trained = std::ranges::find(trained_, table, &Trained::table);
    auto search = std::ranges::find(searches, table, &Search::table);
    if (search == searches.end()) search = searches.insert(search, {table, trained != trained_.end()});
    search->lookups.push_back({types.size(), KeyList::padding_of(*find)});
    inputs.insert(inputs.end(), find->inputs.begin(), find->inputs.end());
    const int64_t count = types.emplace_back(find->types[0]).shape.elements();
    keys += count;
    if (!search->trains) continue;
    trained->keys += count;
    trained_keys_ += count;
  }
  const auto call = [searches, keys](std::span<const Tensor> given, std::span<const Tensor> rows) {
    for_each_table(searches, keys, [&](const Search& each) { search(each, given, rows); });
  };
  return calls_.emit(graph, "find rows", *wave.front()->origin.node, inputs, std::move(types), call);
}

void TableSteps::search(const Search& search, std::span<const Tensor> inputs, std::span<const Tensor> outputs) {
  for (const Lookup& lookup : search.lookups) {
    const KeyList list(inputs[2 * lookup.place], inputs[2 * lookup.place + 1], lookup.padding);
    const std::span<int64_t> rows = outputs[lookup.place].values<int64_t>();
    parallel_for(std::ssize(list.keys), parts_for(std::ssize(list.keys), kKeysForThread, num_threads()),
                 [&](Range own) {
      const auto keys = list.keys.subspan(static_cast<size_t>(own.begin), static_cast<size_t>(own.size()));
      search.table->find(keys, rows.data() + own.begin);
    });
    if (search.trains) search.table->admit(list.keys, rows.data(), nullptr, list.padding);
    for (size_t i = 0; list.padding && i < list.keys.size(); ++i) rows[i] = list.keys[i] == list.padding ? -1 : rows[i];
    std::ranges::fill(rows.subspan(list.keys.size()), -1);
  }
}

TableSteps::Transaction::Transaction(const TableSteps* steps) : steps_(steps) {
  for (size_t i = 0; steps != nullptr && i < steps->trained_.size(); ++i)
    steps->trained_[i].table->begin(steps->trained_[i].keys);
}

TableSteps::Transaction::~Transaction() {
  for (size_t i = 0; steps_ != nullptr && i < steps_->trained_.size(); ++i) steps_->trained_[i].table->roll_back();
}

void TableSteps::Transaction::commit() {
  const TableSteps* steps = std::exchange(steps_, nullptr);
  if (steps == nullptr) return;
  for_each_table(steps->trained_, steps->trained_keys_, [](const Trained& trained) { trained.table->commit(); });
  for (const auto& [table, keys, runs] : steps->trained_) {
    if (!runs || steps->store_.find(*runs).item() == 0) table->advance_to(table->step() + 1);
  }
}

void refuse_whole_tables(const Graph& graph, std::span<const FetchForm> forms) {
  for (const FetchForm& form : forms) {
    require(!has_dynamic_rows({.shape = form.dense_shape}), ErrorKind::Value,
            "a dynamic table and its gradient cannot be fetched. Fetch a lookup or the gradient of that, or call "
            "state_dict");
  }
  for (const Instruction* instruction : graph.order) {
    if (instruction->is(kState) || instruction->is(kIdentity) || instruction->is(kStopGradient)) continue;
    const bool touches = std::ranges::any_of(instruction->inputs, has_dynamic_rows, &Value::type) ||
                         std::ranges::any_of(instruction->types, has_dynamic_rows);
    const OperatorTraits& traits = instruction->origin.node->op.traits;
    const bool by_rows = instruction->is(kAssignRows) ||
                         (instruction->is(kGatherRows) && state_behind(instruction->inputs[0]) != nullptr);
    require(!touches || (by_rows && (traits.looks_up || traits.follows_data)), ErrorKind::Value,
            "{}: only lookups, bags and optimizers can use a dynamic table, and not within cond or a loop",
            *instruction->origin.node);
  }
}

}  // namespace hetu
