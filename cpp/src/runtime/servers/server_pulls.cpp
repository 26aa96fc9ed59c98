#include <algorithm>
#include <set>
#include <utility>

#include "graph/rewrite.h"
#include "primitives/along_axis.h"
#include "primitives/tables/embedding.h"
#include "runtime/run_context.h"
#include "runtime/servers/server_steps.h"

namespace hetu {
namespace {

/// A lookup's ids, and the count of unused ones at their end.
Values ids_of(const Instruction& lookup) {
  if (lookup.is(kFindRows)) return lookup.inputs;
  const Value ids = lookup.inputs[1];
  if (ids.made_by(kAssignBags) && ids.output == 0) return {ids.operand(0), ids.operand(2)};
  const Value none = fill(ids.graph(), {DType::Int64, {}}, 0);
  none.producer->origin = {lookup.origin.node, cpu()};
  return {ids, none};
}

bool same_integers(const Tensor& a, const Tensor& b) {
  return std::ranges::equal(a.values<int64_t>(), b.values<int64_t>());
}

}  // namespace

ServerSteps::ServerSteps(const LoweringContext& context, std::vector<FetchForm>& forms, VariableStore& store,
                         const void* reader)
    : store_(store),
      served_(*store.servers()),
      reader_(reader),
      fetches_(forms.size()),
      clears_unused_rows_(context.precision.check_nan),
      forecasts_(std::make_unique<RunContext>()) {
  require(context.precision.numerics == Numerics::Float, ErrorKind::Value,
          "servers compute in floating point, so Flexpoint cannot be simulated with them. Leave out numerics");
  Graph& graph = context.graph;
  refuse_assignments(graph);
  remove_dead(graph);
  const PulledTables pulled = replace_reads(graph);
  replace_norms(graph, pulled);
  replace_pushes(graph, forms, pulled);
  require(pushes_.empty() || !context.precision.scales_loss(), ErrorKind::Value,
          "servers cannot skip a step whose scaled gradients overflow. Use amp='bf16', which scales no loss");
  remove_dead(graph);
}

ServerSteps::~ServerSteps() = default;

ServerLink::Variable* ServerSteps::variable_behind(Value value) const {
  const Instruction* state = state_behind(value);
  return state != nullptr && served_.tensor(key_of(*state)) ? &served_.link().variable(key_of(*state).node) : nullptr;
}

ServerLink::Variable* ServerSteps::table_searched_by(const Instruction& instruction) const {
  if (!instruction.is(kFindRows) || !served_.tensor({instruction.attributes.integer("table"), 0})) return nullptr;
  return &served_.link().variable(instruction.attributes.integer("table"));
}

ServerSteps::PulledTables ServerSteps::replace_reads(Graph& graph) {
  const ServerOptions& options = served_.link().options();
  std::set<const ServerLink::Variable*> read_whole;
  for (const Instruction* instruction : graph.order) {
    const bool looks_up = instruction->is(kGatherRows) && (options.sparse_pull || options.cache);
    if (looks_up || instruction->is(kIdentity) || instruction->is(kStopGradient)) continue;
    for (const Value input : instruction->inputs) read_whole.insert(variable_behind(input));
  }
  const auto reads = [&](Instruction& instruction) {
    const bool whole = instruction.is(kState);
    if (!whole && !instruction.is(kGatherRows)) return table_searched_by(instruction) != nullptr;
    const auto* variable = variable_behind(whole ? instruction.output() : instruction.inputs[0]);
    return variable != nullptr && !variable->is_dynamic() && read_whole.contains(variable) == whole;
  };
  PulledTables pulled;
  replace_in_waves(graph, reads, [&](const Wave& wave) { return emit_wave(graph, wave, pulled); });
  for (Instruction* lookup : graph.order) {
    if (!lookup->is(kGatherRows) || !lookup->origin.node->op.traits.looks_up) continue;
    const auto table = pulled.find(variable_behind(lookup->inputs[0]));
    if (table != pulled.end()) lookup->inputs[0] = table->second.rows;
  }
  return pulled;
}

// A table's outputs are its rows, then the numbers for each lookup, and if it is dynamic its keys and their counts.
Values ServerSteps::emit_wave(Graph& graph, const Wave& wave, PulledTables& pulled) {
  std::vector<Pull>& pulls = waves_.emplace_back();
  std::vector<std::vector<size_t>> members;  // of each pull
  for (size_t place = 0; place < wave.size(); ++place) {
    Instruction& read = *wave[place];
    ServerLink::Variable* variable = read.is(kFindRows)
                                         ? table_searched_by(read)
                                         : variable_behind(read.is(kState) ? read.output() : read.inputs[0]);
    const auto number = static_cast<size_t>(std::ranges::find(pulls, variable, &Pull::variable) - pulls.begin());
    if (number == pulls.size()) pulls.push_back({variable});
    members.resize(pulls.size());
    members[number].push_back(place);
    if (!read.is(kState)) pulls[number].paddings.push_back(read.is(kFindRows) ? KeyList::padding_of(read) : -1);
  }

  Values inputs;
  std::vector<TensorType> types;
  for (size_t number = 0; number < pulls.size(); ++number) {
    Pull& pull = pulls[number];
    const size_t first_type = types.size();
    types.push_back(pull.variable->type);
    if (pull.is_whole()) continue;
    Values own;
    int64_t count = 0;
    for (const size_t place : members[number]) {
      const Values given = ids_of(*wave[place]);
      own.insert(own.end(), given.begin(), given.end());
      count += types.emplace_back(given[0].type()).shape.elements();
    }
    types[first_type].shape[0] = count;
    if (pull.variable->is_dynamic()) types.insert(types.end(), 2, {DType::Int64, {count}});
    if (waves_.size() == 1 && served_.link().options().prefetch) pull.forecast = IdForecast::of(own, store_);
    if (pull.forecast) pull.forecast->add_slots_to(forecast_slots_);
    inputs.insert(inputs.end(), own.begin(), own.end());
  }

  const auto call = [this, number = waves_.size() - 1](auto given, auto outputs) { pull(number, given, outputs); };
  const Values outputs =
      calls_.emit(graph, "pull from servers", *wave.front()->origin.node, inputs, std::move(types), call);
  Values replacements(wave.size());
  auto next = outputs.begin();
  for (size_t number = 0; number < pulls.size(); ++number) {
    const Pull& pull = pulls[number];
    const Value rows = *next++;
    for (const size_t place : members[number]) {
      graph.origin = wave[place]->origin;
      replacements[place] = pull.is_whole() ? rows : *next++;
      if (wave[place]->is(kGatherRows)) replacements[place] = gather_rows(rows, replacements[place]);
    }
    if (!pull.variable->is_dynamic()) continue;
    require(pulled.emplace(pull.variable, Pulled{rows, next[0], next[1]}).second, ErrorKind::Value,
            "{}: its keys depend on what servers hold, but those of another lookup of its table do not",
            *graph.origin.node);
    next += 2;
  }
  return replacements;
}

ServerSteps::Numbering ServerSteps::Pull::number(std::span<const Tensor> inputs) const {
  Numbering numbering{{inputs.begin(), inputs.end()}};
  size_t count = 0;
  for (size_t i = 0; i < inputs.size(); i += 2) count += static_cast<size_t>(inputs[i].elements());
  DistinctIds distinct(count);
  numbering.numbers.assign(count, -1);
  numbering.counts.resize(count);
  int64_t* numbers = numbering.numbers.data();
  for (size_t lookup = 0; lookup < paddings.size(); ++lookup) {
    const Tensor& ids = inputs[2 * lookup];
    const KeyList list(ids, inputs[2 * lookup + 1], paddings[lookup]);
    for (size_t i = 0; i < list.keys.size(); ++i) {
      if (list.keys[i] == list.padding) continue;
      const size_t place = distinct.add(list.keys[i]);
      numbers[i] = static_cast<int64_t>(place);
      ++numbering.counts[place];
    }
    numbers += ids.elements();
  }
  numbering.ids = Tensor::from(distinct.ids(), {std::ssize(distinct.ids())});
  return numbering;
}

void ServerSteps::look_ahead(FetchList& list, std::span<const Feed> upcoming) const {
  if (forecast_slots_.empty() || (upcoming.empty() && !list.has_loaders())) return;
  const std::scoped_lock lock(mutex_);
  list.bind_upcoming(upcoming, forecast_slots_, forecasts_->feeds);
  for (const Pull& pull : waves_.front()) {
    const std::vector<Tensor> inputs =
        pull.forecast ? pull.forecast->compute(*forecasts_, store_.derived) : std::vector<Tensor>();
    pull.upcoming = inputs.empty() ? std::nullopt : std::optional(pull.number(inputs));
  }
}

void ServerSteps::pull(size_t wave, std::span<const Tensor> inputs, std::span<const Tensor> outputs) const {
  std::vector<ServerLink::Read> reads;
  std::vector<ServerLink::Forecast> forecasts;
  bool knows_ids = false;
  auto next = outputs.begin();
  for (const Pull& pull : waves_[wave]) {
    const Push* push = push_of(pull.variable);
    ServerLink::Read& read = reads.emplace_back(ServerLink::Read{pull.variable, {}, *next++, push != nullptr});
    if (pull.is_whole()) {
      forecasts.push_back({pull.variable});
      continue;
    }
    const std::span<const Tensor> own = inputs.first(2 * pull.paddings.size());
    inputs = inputs.subspan(own.size());

    std::unique_lock lock(mutex_);
    std::optional<Numbering> numbering = std::exchange(pull.expected, std::exchange(pull.upcoming, std::nullopt));
    const Tensor upcoming = pull.expected ? pull.expected->ids : Tensor();
    lock.unlock();
    if (!numbering || !std::ranges::equal(numbering->inputs, own, same_integers)) numbering = pull.number(own);

    read.ids = numbering->ids;
    if (clears_unused_rows_) std::fill_n(static_cast<char*>(read.out.data()), read.out.bytes(), 0);
    read.out = read.out.rows(0, read.ids.elements());
    auto numbers = numbering->numbers.begin();
    for (size_t lookup = 0; lookup < pull.paddings.size(); numbers += next++->elements(), ++lookup)
      std::copy_n(numbers, next->elements(), next->values<int64_t>().begin());
    if (pull.variable->is_dynamic()) {
      next++->rows(0, read.ids.elements()).copy_from(read.ids);
      std::ranges::copy(numbering->counts, next++->values<int64_t>().begin());
    }
    const bool moves_only_its_rows =
        push == nullptr || (push->gradient.size() > 1 && !push->accumulates && !pull.variable->rule->moves_all_rows);
    if (upcoming.defined()) forecasts.push_back({pull.variable, upcoming, moves_only_its_rows ? read.ids : Tensor()});
    knows_ids |= upcoming.defined();
  }
  served_.link().read(reads, reader_, !pushes_.empty());
  // Inference that has no next batch may not run again for long, and should then see the values of that time.
  if (wave == 0 && served_.link().options().prefetch && (knows_ids || !pushes_.empty()))
    served_.link().expect(forecasts, !pushes_.empty());
}

}  // namespace hetu
