#include <algorithm>
#include <numeric>
#include <utility>

#include "graph/rewrite.h"
#include "primitives/along_axis.h"
#include "primitives/primitives.h"
#include "primitives/tables/embedding.h"
#include "runtime/servers/server_steps.h"

namespace hetu {
namespace {

IdRows id_rows_of(std::span<const Tensor> terms) {
  return {terms.size() > 1 ? terms[1] : Tensor(), terms[0], terms.size() > 2 ? terms[2] : Tensor()};
}

/// Nothing reads the rows of the ids that are -1, which are most where ids repeat, and so they need not be written.
std::pair<Value, Value> merged_for_host(Value gradient) {
  const auto merged = merge_rows(gradient);
  merged.first.producer->attributes.add({"leaves_gaps", true});
  return merged;
}

double sum_of_squared(const Tensor& values) {
  const Tensor wide = values.to(DType::Float64);
  const std::span<const double> all = wide.values<double>();
  return std::inner_product(all.begin(), all.end(), all.begin(), 0.0);
}

/// Zeros the rows of keys that go on waiting for admission, since the servers drop those.
void clear_waiting(const IdRows& gradient, const ServerLink::Variable& variable) {
  const int64_t keys = gradient.ids.elements();
  const auto usage_in = [&, table = variable.client.rows_by_keys(variable.key)](int column) {
    Tensor usage = Tensor::empty({keys, 2}, DType::Int32);
    table->read(column, gradient.ids, usage);
    return usage;
  };
  const Tensor admitted = usage_in(KeyedRows::kUsage);
  const Tensor waiting = usage_in(KeyedRows::kWaitingUsage);
  const size_t bytes = variable.gradient_row().bytes();
  for (size_t i = 0; std::cmp_less(i, keys); ++i) {
    const auto count_in = [&](const Tensor& usage) { return int64_t{usage.values<int32_t>()[2 * i + 1]}; };
    if (count_in(admitted) == 0 && count_in(waiting) + 1 < variable.min_count)
      std::fill_n(static_cast<char*>(gradient.rows.data()) + i * bytes, bytes, 0);
  }
}

}  // namespace

void ServerSteps::refuse_assignments(const Graph& graph) const {
  for (const Instruction* instruction : graph.order) {
    for (const Value target : instruction->targets) {
      if (!target || variable_behind(target) == nullptr) continue;
      fail(ErrorKind::Value, "{}: servers hold {}, which only an optimizer or a load can change",
           *instruction->origin.node, *target.producer->origin.node);
    }
  }
}

/// A dense gradient, or the rows of a sparse one, their ids and perhaps their counts.
Values ServerSteps::terms_of(Value gradient, const ServerLink::Variable& variable, const PulledTables& pulled) {
  const DType dtype = arithmetic_dtype(variable.type.dtype);
  if (!gradient.made_by(kScatterRows)) return {cast(gradient, dtype)};
  // A cache counts each occurrence of an id.
  if (variable.cache && !variable.is_dynamic())
    return {cast(gradient.operand(1), dtype), flattened(gradient.operand(0))};
  if (!variable.is_dynamic()) {
    const auto [ids, rows] = merged_for_host(gradient);
    return {cast(rows, dtype), ids};
  }
  const Pulled& table = pulled.at(&variable);
  const auto [numbers, rows] =
      merged_for_host(scatter_rows(gradient.operand(0), gradient.operand(1), table.rows.shape()));
  return {cast(rows, dtype), gather_rows(table.keys, numbers), gather_rows(table.counts, numbers)};
}

void ServerSteps::replace_norms(Graph& graph, const PulledTables& pulled) {
  rewrite(graph, [&](const Instruction& instruction) -> Value {
    if (!instruction.is(kServedSquares)) return {};
    const ServerLink::Variable& variable = served_.link().variable(instruction.attributes.integer("variable"));
    const auto call = [this, &variable, accumulates = instruction.attributes.flag("accumulates")](
                          std::span<const Tensor> terms, std::span<const Tensor> outputs) {
      outputs[0].values<double>()[0] = squares_of(variable, terms, accumulates);
    };
    const Values terms = terms_of(instruction.inputs[0], variable, pulled);
    return calls_.emit(graph, "norm of a served gradient", *instruction.origin.node, terms, instruction.types, call)[0];
  });
}

// Workers that do not talk to each other make an update each, and so each measures its own gradient.
double ServerSteps::squares_of(const ServerLink::Variable& variable, std::span<const Tensor> terms,
                               bool accumulates) const {
  const std::optional<Communicator> workers = store_.communicator();
  const double scale = workers ? served_.link().gradient_scale() : 1;
  if (terms.size() == 1) {
    const Tensor sum = terms[0].copy_to(cpu());
    if (workers) workers->all_reduce(sum);
    return sum_of_squared(sum) * scale * scale;
  }
  RowSums sums = accumulates ? variable.accumulated : RowSums(variable.gradient_row());
  sums.add(id_rows_of(terms));
  if (workers) {
    const IdRows own = sums.copy();
    const std::vector<Tensor> ids = workers->all_gather_each(own.ids);
    const std::vector<Tensor> rows = workers->all_gather_each(own.rows);
    sums.clear();
    for (size_t i = 0; i < ids.size(); ++i) sums.add({ids[i], rows[i], Tensor::full(ids[i].shape(), 1, DType::Int64)});
  }
  const IdRows gradient = sums.copy();
  if (variable.min_count > 1) clear_waiting(gradient, variable);
  return sum_of_squared(gradient.rows) * scale * scale;
}

void ServerSteps::replace_pushes(Graph& graph, std::vector<FetchForm>& forms, const PulledTables& pulled) {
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
    require(push_of(&variable) == nullptr, ErrorKind::Value,
            "{}: a variable is updated twice in one run. Put the two updates in separate groups", *graph.origin.node);
    const auto optional = [&](std::string_view name) -> std::optional<size_t> {
      if (!attributes.has(name)) return std::nullopt;
      return hand_over(instruction->inputs[static_cast<size_t>(attributes.integer(name))]);
    };
    std::vector<size_t> gradient;
    std::ranges::transform(terms_of(instruction->inputs[0], variable, pulled), std::back_inserter(gradient), hand_over);
    pushes_.push_back({&variable,
                       std::move(gradient),
                       hand_over(instruction->inputs[1]),
                       hand_over(instruction->inputs[2]),
                       {attributes.number("l2reg"), attributes.number("weight_decay")},
                       attributes.flag("accumulates"),
                       optional("counts"),
                       optional("ends"),
                       optional("factor")});
  }
}

const ServerSteps::Push* ServerSteps::push_of(const ServerLink::Variable* variable) const {
  const auto push = std::ranges::find(pushes_, variable, &Push::variable);
  return push == pushes_.end() ? nullptr : &*push;
}

void ServerSteps::push(std::vector<Result>& results) const {
  if (pushes_.empty()) return;
  const auto number = [&](std::optional<size_t> place) { return place ? results[*place].tensor.item() : 1; };
  std::vector<ServerLink::Push> pushes;
  pushes.reserve(pushes_.size());
  for (const Push& push : pushes_) {
    std::vector<Tensor> terms;
    terms.reserve(push.gradient.size());
    for (const size_t place : push.gradient) terms.push_back(results[place].tensor);
    IdRows gradient = id_rows_of(terms);
    RowSums& accumulated = push.variable->accumulated;
    if (push.accumulates) accumulated.add(gradient);
    if (number(push.ends) == 0) continue;
    if (push.accumulates) gradient = accumulated.copy();
    accumulated.clear();
    pushes.push_back({push.variable, number(push.counts) != 0 ? gradient : IdRows{},
                      served_.link().gradient_scale() * number(push.factor),
                      ServedStep{number(push.rate), number(push.count), push.decay.l2reg, push.decay.weight_decay}});
  }
  served_.link().push(pushes);
  results.resize(fetches_);
}

}  // namespace hetu
