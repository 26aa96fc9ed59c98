#include "runtime/job/server_steps.h"

#include <algorithm>
#include <set>
#include <utility>

#include "compile/passes.h"
#include "hetu/ops/custom.h"
#include "hetu/ops/variable.h"
#include "primitives/embedding.h"
#include "primitives/section.h"

namespace hetu {
namespace {

bool is_alias(const Instruction& instruction) { return instruction.is(kIdentity) || instruction.is(kStopGradient); }

/// The instruction of `primitive` whose elements `ids` has in the same order, or null.
const Instruction* source_of(Value ids, const Primitive& primitive) {
  while (is_alias(*ids.producer) || ids.made_by(kReshape) || (ids.made_by(kAssignBags) && ids.output == 0)) {
    ids = ids.operand(0);
  }
  return ids.made_by(primitive) ? ids.producer : nullptr;
}

}  // namespace

ServerSteps::ServerSteps(const LoweringContext& context, std::vector<FetchForm>& forms, ServedVariables& served,
                         Reader reader)
    : served_(served), reader_(std::move(reader)), fetches_(forms.size()) {
  require(context.precision.numerics == Numerics::Float, ErrorKind::Value,
          "servers compute in floating point, so Flexpoint cannot be simulated with them. Leave out numerics");
  refuse_assignments(context.graph);
  replace_pushes(context.graph, forms);
  require(pushes_.empty() || !context.precision.scales_loss(), ErrorKind::Value,
          "servers cannot skip a step whose scaled gradients overflow. Use amp='bf16', which scales no loss");
  remove_dead(context.graph);
  replace_reads(context.graph);
}

ServerLink::Variable* ServerSteps::variable_behind(Value value) const {
  while (is_alias(*value.producer)) value = value.operand(0);
  if (!value.made_by(kState) || !served_.tensor(key_of(*value.producer))) return nullptr;
  return &served_.link().variable(key_of(*value.producer).node);
}

void ServerSteps::refuse_assignments(const Graph& graph) const {
  for (const Instruction* instruction : graph.order) {
    for (const Value target : instruction->targets) {
      if (!target || variable_behind(target) == nullptr) continue;
      fail(ErrorKind::Value, "{}: servers hold {}, which only an optimizer or a load can change",
           *instruction->origin.node, *target.producer->origin.node);
    }
  }
}

void ServerSteps::replace_pushes(Graph& graph, std::vector<FetchForm>& forms) {
  int64_t slot = std::ranges::count(graph.order, &kResult, &Instruction::primitive);
  std::map<std::pair<size_t, int>, size_t> handed;
  const auto hand_over = [&](Value value) {
    const auto [entry, is_new] = handed.try_emplace({value.producer->index, value.output}, forms.size());
    if (is_new) {
      const Value on_host = identity(value);
      on_host.producer->origin.device = cpu();
      result(on_host, slot++);
      forms.push_back({FetchForm::Kind::Dense, value.shape()});
    }
    return entry->second;
  };
  // Their results follow the fetches', so that all stay in the order of their slots.
  std::vector<Instruction*> pushes;
  for (Instruction* instruction : std::exchange(graph.order, {})) {
    (instruction->is(kPushGradient) ? pushes : graph.order).push_back(instruction);
  }
  for (const Instruction* instruction : pushes) {
    graph.origin = instruction->origin;
    graph.phase = instruction->phase;
    const Attributes& attributes = instruction->attributes;
    ServerLink::Variable& variable = served_.link().variable(attributes.integer("variable"));
    require(std::ranges::count(pushes_, &variable, &Push::variable) == 0, ErrorKind::Value,
            "{}: a variable is updated twice in one run. Put the two updates in separate groups", *graph.origin.node);
    const Value gradient = instruction->inputs[0];
    const bool sparse = gradient.made_by(kScatterRows);
    const Value values = cast(sparse ? gradient.operand(1) : gradient, variable.type.dtype);
    pushes_.push_back(
        {&variable,
         sparse ? std::optional(hand_over(flattened(gradient.operand(0)))) : std::nullopt,
         hand_over(values * served_.link().gradient_scale()),
         hand_over(instruction->inputs[1]),
         hand_over(instruction->inputs[2]),
         {attributes.number("l2reg"), attributes.number("weight_decay")},
         instruction->inputs.size() > 3 ? std::optional(hand_over(instruction->inputs[3])) : std::nullopt});
  }
}

/// Returns for each instruction how many waves come before it.
std::vector<size_t> ServerSteps::sort_into_waves(Graph& graph) {
  const ServerOptions& options = served_.link().options();
  std::set<const ServerLink::Variable*> read_whole;
  for (const Instruction* instruction : graph.order) {
    const bool looks_up = instruction->is(kGatherRows) && (options.sparse_pull || options.cache);
    if (looks_up || is_alias(*instruction)) continue;
    for (const Value input : instruction->inputs) read_whole.insert(variable_behind(input));
  }

  std::vector<size_t> depths(graph.capacity());
  size_t effects_depth = 0;
  for (Instruction* instruction : graph.order) {
    size_t& depth = depths[instruction->index];
    for (const Value input : instruction->inputs) depth = std::max(depth, depths[input.producer->index]);
    if (instruction->primitive->effect) depth = effects_depth = std::max(depth, effects_depth);
    const bool whole = instruction->is(kState);
    if (!whole && !instruction->is(kGatherRows)) continue;
    ServerLink::Variable* variable = variable_behind(whole ? instruction->output() : instruction->inputs[0]);
    if (variable == nullptr || read_whole.contains(variable) != whole) continue;
    if (++depth > waves_.size()) waves_.emplace_back();
    std::vector<Pull>& pulls = waves_[depth - 1].pulls;
    auto pull = std::ranges::find(pulls, variable, &Pull::variable);
    if (pull == pulls.end()) pull = pulls.insert(pull, {variable, whole});
    pull->replaced.push_back(instruction);
  }
  std::ranges::stable_sort(graph.order, {}, [&](const Instruction* instruction) { return depths[instruction->index]; });
  return depths;
}

void ServerSteps::replace_reads(Graph& graph) {
  const std::vector<size_t> depths = sort_into_waves(graph);
  std::vector<Value> replacements(graph.capacity());
  size_t emitted = 0;
  graph.phase = Phase::Forward;
  rewrite(graph, [&](const Instruction& instruction) {
    if (depths[instruction.index] > emitted) emit_wave(graph, emitted++, replacements);
    return replacements[instruction.index];
  });
  remove_dead(graph);
}

void ServerSteps::emit_wave(Graph& graph, size_t number, std::vector<Value>& replacements) {
  Wave& wave = waves_[number];
  Values ids;
  std::vector<TensorType> types;
  for (Pull& pull : wave.pulls) {
    types.push_back(pull.variable->type);
    if (pull.whole) continue;
    Values parts;
    for (const Instruction* lookup : pull.replaced) {
      graph.origin = lookup->origin;
      parts.push_back(flattened(lookup->inputs[1]));
      const Instruction* check = source_of(lookup->inputs[1], kCheckIds);
      const Instruction* feed = check != nullptr ? source_of(check->inputs[0], kFeed) : nullptr;
      if (feed != nullptr)
        pull.sources.push_back({static_cast<size_t>(feed->attributes.integer("slot")), check->attributes});
    }
    if (pull.sources.size() != parts.size()) pull.sources.clear();
    ids.push_back(parts.size() == 1 ? parts.front() : concat(parts, 0));
    types.back().shape[0] = ids.back().shape()[0];
  }

  const auto forward = [this, number](auto inputs, auto outputs) { pull(number, inputs, outputs); };
  const Site& site = wave.pulls.front().replaced.front()->origin.node->site;
  const Site line(site.file, site.line, std::nullopt);
  wave.call =
      register_operator({.name = "pull from servers", .forward = forward})({placeholder("", {}, line)}, line)[0];
  graph.origin = {&wave.call.data(), cpu()};
  const Values outputs = call_host(graph, ids, std::move(types));

  for (size_t i = 0; i < outputs.size(); ++i) {
    int64_t first = 0;
    for (Instruction* read : std::exchange(wave.pulls[i].replaced, {})) {
      Value value = outputs[i];
      if (!wave.pulls[i].whole) {
        graph.origin = {read->origin.node, cpu()};
        const int64_t count = read->inputs[1].shape().elements();
        value = reshape(slice_axis(value, 0, first, count), read->output().shape());
        first += count;
      }
      replacements[read->index] = value;
    }
  }
}

void ServerSteps::pull(size_t wave, std::span<const Tensor> ids, std::span<const Tensor> outputs) const {
  std::vector<ServerLink::Read> reads;
  auto next_ids = ids.begin();
  for (const Pull& pull : waves_[wave].pulls) {
    reads.push_back({pull.variable, pull.whole ? Tensor() : *next_ids++, outputs[reads.size()]});
  }
  served_.link().read(reads, reader_.identity, !pushes_.empty());
  if (wave == 0 && served_.link().options().prefetch) forecast(reads);
}

void ServerSteps::forecast(std::span<const ServerLink::Read> reads) const {
  std::vector<ServerLink::Forecast> forecasts;
  bool worthwhile = !pushes_.empty();
  for (size_t i = 0; i < reads.size(); ++i) {
    const Pull& pull = waves_.front().pulls[i];
    const Tensor ids = upcoming_ids(pull);
    if (!pull.whole && !ids.defined()) continue;
    forecasts.push_back({pull.variable, ids, moves_only_its_rows(pull.variable) ? reads[i].ids : Tensor()});
    worthwhile |= ids.defined();
  }
  // Inference that has no next batch may not run again for long, and should then see the values of that time.
  if (worthwhile) served_.link().expect(forecasts, !pushes_.empty());
}

/// Undefined if they are not known, or the next run will be refused for them.
Tensor ServerSteps::upcoming_ids(const Pull& pull) const {
  std::vector<int64_t> ids;
  for (const IdSource& source : pull.sources) {
    const Tensor batch = reader_.upcoming(source.slot);
    if (!batch.defined()) return {};
    const Tensor exact = batch.to(DType::Int64);
    const int64_t rows = source.check.integer("rows");
    const bool ignores = source.check.flag("ignores");
    const int64_t ignored = source.check.integer("ignored");
    for (const int64_t id : exact.values<int64_t>()) {
      const bool padding = ignores && id == ignored;
      if (!padding && (id < 0 || id >= rows)) return {};
      ids.push_back(padding ? -1 : id);
    }
  }
  return pull.sources.empty() ? Tensor() : Tensor::from(ids, {std::ssize(ids)});
}

bool ServerSteps::moves_only_its_rows(const ServerLink::Variable* variable) const {
  const auto push = std::ranges::find(pushes_, variable, &Push::variable);
  return push == pushes_.end() || (push->ids && !variable->rule->moves_all_rows);
}

void ServerSteps::push(std::vector<Result>& results) const {
  if (pushes_.empty()) return;
  std::vector<ServerLink::Push> pushes;
  pushes.reserve(pushes_.size());
  for (const Push& push : pushes_) {
    const ServedStep step{results[push.rate].tensor.item(), results[push.count].tensor.item(), push.decay.l2reg,
                          push.decay.weight_decay};
    const bool counts = !push.weight || results[*push.weight].tensor.item() != 0;
    pushes.push_back({push.variable, push.ids ? results[*push.ids].tensor : Tensor(),
                      counts ? results[push.gradient].tensor : Tensor(), step});
  }
  served_.link().push(pushes);
  results.resize(fetches_);
}

}  // namespace hetu
