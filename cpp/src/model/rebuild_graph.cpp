#include <algorithm>
#include <cmath>
#include <utility>

#include "hetu/ops/control.h"
#include "hetu/ops/variable.h"
#include "hetu/train/optimizers.h"
#include "model/version_1.h"
#include "ops/variable.h"
#include "train/step_gradients.h"

namespace hetu {
namespace {

using Nodes = std::vector<Node>;

std::shared_ptr<Scheduler> new_schedule(std::string_view kind, std::span<const double> arguments) {
  const auto is = [&](std::string_view name, size_t count) { return kind == name && arguments.size() == count; };
  const auto whole = [&](size_t i) {
    require(std::fabs(arguments[i]) <= 0x1p63, ErrorKind::Value, "{} is no count of steps", arguments[i]);
    return static_cast<int64_t>(std::min(arguments[i], 0x1p62));
  };
  if (is("fixed", 0)) return std::make_shared<FixedScheduler>(0);
  if (is("step", 3)) return std::make_shared<StepScheduler>(0, whole(0), arguments[1], arguments[2]);
  if (is("exponential", 2)) return std::make_shared<ExponentialScheduler>(0, arguments[0], arguments[1]);
  if (is("cosine", 4)) return std::make_shared<CosineScheduler>(arguments[0], whole(1), whole(2), arguments[3]);
  if (is("plateau", 7)) {
    return std::make_shared<ReduceOnPlateauScheduler>(
        0, PlateauOptions{arguments[0] != 0, arguments[1], whole(2), arguments[3], arguments[4] != 0, whole(5),
                          arguments[6]});
  }
  require(kind == "multi_step" && !arguments.empty(), ErrorKind::Value, "there is no schedule \"{}\" of {} arguments",
          kind, arguments.size());
  std::vector<int64_t> milestones;
  for (size_t i = 1; i < arguments.size(); ++i) milestones.push_back(whole(i));
  return std::make_shared<MultiStepScheduler>(0, std::move(milestones), arguments[0]);
}

std::shared_ptr<Scheduler> schedule_of(const GraphRecord& record) {
  Scheduler::State state{};
  require(record.numbers.size() >= state.size(), ErrorKind::Value, "it has too few numbers");
  std::copy_n(record.numbers.begin(), state.size(), state.begin());
  auto schedule = new_schedule(record.name, std::span(record.numbers).subspan(state.size()));
  schedule->set(state[0]);  // which checks the rate
  schedule->rebuild(state);
  return schedule;
}

Optimizer optimizer_of(const RecordArguments& a, const LearningRate& rate) {
  const std::string& rule = a.record.name;
  const double l2reg = a.number("l2reg");
  if (rule == "sgd") return SGDOptimizer(rate, l2reg);
  if (rule == "momentum") return MomentumOptimizer(rate, a.number("momentum"), a.number("nesterov") != 0, l2reg);
  if (rule == "adam") {
    return AdamWOptimizer(rate, a.number("beta1"), a.number("beta2"), a.number("epsilon"), a.number("weight_decay"),
                          l2reg);
  }
  require(rule == "adagrad" || rule == "row_wise_adagrad", ErrorKind::Value, "there is no optimizer \"{}\"", rule);
  const double initial = a.number("initial_accumulator_value");
  if (rule == "adagrad") return AdaGradOptimizer(rate, initial, a.number("eps"), l2reg);
  return RowWiseAdaGradOptimizer(rate, initial, a.number("eps"), l2reg);
}

StateSpec state_of_table(const RecordArguments& a, const TensorType& type) {
  const auto limit = [&](const char* name) { return a.has(name) ? std::optional(a.integer(name)) : std::nullopt; };
  StateSpec state{
      .type = type,
      .fill = a.number("offset"),
      .dynamic = DynamicTableOptions{a.integer("min_count"), limit("max_age"), limit("max_rows"), limit("max_bytes")}};
  if (!a.has("distribution")) return state;
  const int64_t distribution =
      a.integer("distribution", 0, static_cast<int64_t>(Sampler::Distribution::TruncatedNormal));
  state.sampler = {static_cast<Sampler::Distribution>(distribution), a.number("offset"), a.number("scale")};
  return state;
}

/// Nothing in a record may go unused, or a newer file could give other results without a word.
void require_attributes(const RecordArguments& a, const Node& node) {
  const std::vector<Attributes::Entry>& entries = node.data().attributes.entries();
  for (const auto& [name, value] : a.record.attributes) {
    if (name == "schedule" && node.data().op.traits.optimizes) continue;
    const auto entry = std::ranges::find(entries, name, &Attributes::Entry::name);
    require(entry != entries.end(), ErrorKind::Value, "this Hetu knows no attribute \"{}\" of it. Upgrade Hetu", name);
    Attributes::Entry given = *entry;
    given.value = value;
    require(given.value.index() == entry->value.index() && Attributes{given} == Attributes{*entry}, ErrorKind::Value,
            "its attribute \"{}\" does not fit the others", name);
  }
}

// NOLINTBEGIN(misc-no-recursion): as deep as branches and loops nest, which is bounded
class Rebuilder {
 public:
  Rebuilder(const GraphRecords& graph, std::string_view source, const VariableValues& values,
            const Substitutes& substitutes)
      : graph_(graph),
        source_(source),
        variable_values_(values),
        substitutes_(substitutes),
        values_(graph.records.size()) {
    result_.nodes.resize(values_.size());
    if (graph.version == 1) migration_.emplace(graph);
  }

  RebuiltGraph run() {
    try {
      while (next_ < values_.size()) add_next();
    } catch (const Error& error) {
      const size_t last = next_ - 1;
      throw error.about(message("record {} (\"{}\")", last, graph_.records[last].op));
    }
    nodes_at(graph_.inputs);  // which checks the references
    for (const Reference& input : graph_.inputs) {
      if (!substitutes_.leaves.contains(input.record)) result_.inputs.push_back(result_.nodes[input.record]);
    }
    result_.outputs = nodes_at(graph_.outputs);
    require(result_.inputs == placeholders_, ErrorKind::Value, "the inputs must be the records \"input\", in order");
    require(!result_.outputs.empty(), ErrorKind::Value, "there are no outputs");
    return std::move(result_);
  }

 private:
  Nodes nodes_at(const std::vector<Reference>& references) const {
    Nodes nodes;
    for (const auto& [record, output] : references) {
      require(record < next_ && !values_[record].empty(), ErrorKind::Value,
              "record {} gives no value before this point. A graph can have no cycle", record);
      require(output < values_[record].size(), ErrorKind::Value, "record {} has no output {}", record, output);
      nodes.push_back(values_[record][output]);
    }
    return nodes;
  }

  void add_next() {
    const size_t number = next_++;
    const GraphRecord& record = graph_.records[number];
    const bool has_original = number < substitutes_.originals.size() && substitutes_.originals[number].defined();
    const RecordArguments a{
        record, nodes_at(record.inputs),
        has_original ? substitutes_.originals[number].data().site : Site(source_, static_cast<int>(number), {})};
    if (const auto leaf = substitutes_.leaves.find(number); leaf != substitutes_.leaves.end()) {
      values_[number] = {leaf->second};
    } else if (record.op == "if") {
      add_branches(a);
    } else if (record.op == "while") {
      add_loop(a, number);
    } else if (record.op == "scan") {
      add_scan(a, number);
    } else if (record.op == "schedule") {
      result_.schedules.push_back(schedules_[static_cast<int64_t>(number)] = schedule_of(record));
    } else if (record.op == "parameter_group") {
      groups_.push_back({a.inputs, a.has("schedule") ? std::optional(rate_of(a)) : std::nullopt, a.number("lr_scale"),
                         a.number("weight_decay"), a.number("l2reg")});
    } else {
      const Node& node = result_.nodes[number] = node_of(a);
      values_[number] = results_of(node, a.site);
      if (migration_) values_[number] = migration_->results(a, std::move(values_[number]));
    }
  }

  /// Adds the records up to the mark `end`, and returns its inputs.
  Nodes add_block(std::string_view end) {
    require(depth_++ < kMaxSavedNesting, ErrorKind::Value, "branches and loops nest more than {} deep",
            kMaxSavedNesting);
    while (next_ < values_.size() && graph_.records[next_].op != end) add_next();
    require(next_ < values_.size(), ErrorKind::Value, "no \"{}\" follows", end);
    --depth_;
    return nodes_at(graph_.records[next_++].inputs);
  }

  static Node only(const Nodes& nodes) {
    require(nodes.size() == 1, ErrorKind::Value, "it has {} inputs, but needs one", nodes.size());
    return nodes.front();
  }

  void add_branches(const RecordArguments& a) {
    Nodes results =
        cond(only(a.inputs), [&] { return add_block("else"); }, [&] { return add_block("end_if"); }, a.site);
    values_[next_ - 1] = std::move(results);
  }

  void add_loop(const RecordArguments& a, size_t number) {
    const auto condition = [&](const Nodes& variables) {
      values_[number] = variables;
      return only(add_block("do"));
    };
    Nodes results = while_loop(condition, [&](const Nodes&) { return add_block("end_while"); }, a.inputs, a.site);
    values_[next_ - 1] = std::move(results);
  }

  void add_scan(const RecordArguments& a, size_t number) {
    const int64_t given = std::ssize(a.inputs);
    const int64_t carried = a.integer("carried", 0, given);
    const auto joined = [](Nodes first, const Nodes& second) {
      first.insert(first.end(), second.begin(), second.end());
      return first;
    };
    const auto step = [&](const Nodes& carry, const Nodes& x) {
      values_[number] = joined(carry, x);
      const Nodes results = add_block("end_scan");
      const auto border = results.begin() + std::min(carried, std::ssize(results));
      return Scanned{{results.begin(), border}, {border, results.end()}};
    };
    const Scanned results = scan(step, a.run(0, carried), a.run(carried, given - carried), a.flag("reverse"), a.site);
    values_[next_ - 1] = joined(results.carry, results.ys);
  }

  LearningRate rate_of(const RecordArguments& a) const {
    const auto found = schedules_.find(a.integer("schedule"));
    require(found != schedules_.end(), ErrorKind::Value, "record {} is no schedule", a.integer("schedule"));
    return found->second;
  }

  Node node_of(const RecordArguments& a) {
    const std::string& op = a.record.op;
    if (op == "input" || op == "variable" || op == "dynamic_table") return leaf_of(a);
    if (op == "optimizer") return training_of(a);
    if (op == "accumulated_gradient_norm") return gradient_norm(only(a.inputs), a.site);
    if (op == "gradient_norm" && !a.inputs.empty()) return step_norm(a.inputs, {}, {}, {}, a.site);
    if (op == "weighted_gradient_norm" && a.inputs.size() > 1)
      return step_norm({a.inputs.begin(), a.inputs.end() - 1}, {}, a.inputs.back(), {}, a.site);
    if (migration_ && op.starts_with(kOnnxPrefix)) return from_onnx_record(a);
    const Operator* found = find_operator(op);
    require(found != nullptr && found->signature.is_public, ErrorKind::Value,
            "this Hetu has no such operator, or it is out of place. If the file is newer, upgrade Hetu");
    return migration_ ? migration_->node(*found, a) : apply_operator(op, a.operands(), a.arguments(), a.site);
  }

  Node leaf_of(const RecordArguments& a) {
    require(a.inputs.empty(), ErrorKind::Value, "it can have no inputs");
    if (a.record.op == "input") {
      const auto dtype = a.integer("dtype") == -1 ? std::nullopt : std::optional(a.dtype());
      const auto shape = a.has("shape") ? std::optional(a.list("shape")) : std::nullopt;
      return placeholders_.emplace_back(shaped_placeholder(a.record.name, shape, dtype, a.site));
    }
    const TensorType type{a.dtype(), a.list("shape")};
    const auto role =
        static_cast<StateSpec::Role>(a.integer("role", 0, static_cast<int64_t>(StateSpec::Role::Constant)));
    type.shape.elements();  // which checks the extents
    if (a.record.op == "dynamic_table")
      return make_variable(a.record.name, state_of_table(a, type), role == StateSpec::Role::Trainable, a.site);
    const Tensor value = variable_values_ ? variable_values_(a.record, type) : Tensor();
    return make_variable(a.record.name, {.role = role, .type = type, .value = value, .borrowed = value.defined()},
                         role == StateSpec::Role::Trainable, a.site);
  }

  Node training_of(const RecordArguments& a) {
    const int64_t count = a.integer("variables");
    const bool weighted = a.has("weighted");
    require(a.inputs.size() % 2 == (weighted ? 1 : 0) && std::ssize(a.inputs) / 2 == count, ErrorKind::Value,
            "it has {} inputs for {} variables", a.inputs.size(), count);
    const StepOptions options{a.number("clip_norm"), a.integer("accumulate"), std::exchange(groups_, {}),
                              weighted ? std::optional(a.inputs.back()) : std::nullopt};
    Node node = optimizer_of(a, rate_of(a)).apply_gradients(a.run(0, count), a.run(count, count), options, a.site);
    require_attributes(a, node);
    return node;
  }

  const GraphRecords& graph_;
  std::string_view source_;
  const VariableValues& variable_values_;
  const Substitutes& substitutes_;
  std::vector<Nodes> values_;  // of each record
  Nodes placeholders_;
  std::optional<Version1> migration_;
  std::map<int64_t, std::shared_ptr<Scheduler>> schedules_;  // by record
  std::vector<ParameterGroup> groups_;                       // for the next training node
  size_t next_ = 0;
  int depth_ = 0;
  RebuiltGraph result_;
};
// NOLINTEND(misc-no-recursion)

}  // namespace

RebuiltGraph rebuild_graph(const GraphRecords& graph, std::string_view source, const VariableValues& values,
                           const Substitutes& substitutes) {
  return Rebuilder(graph, source, values, substitutes).run();
}

std::vector<Node> with_replacements(const std::vector<Node>& outputs, const std::map<int64_t, Node>& replacements) {
  Nodes inputs = topological_order(outputs);
  std::erase_if(inputs, [](const Node& node) {
    return !node.data().op.traits.fed || node.data().op.traits.record_kind == RecordKind::Part;
  });
  const RecordedGraph graph = record_graph(inputs, outputs);
  Substitutes substitutes{.originals = graph.nodes};
  for (size_t number = 0; number < graph.nodes.size(); ++number) {
    const Node& node = number < inputs.size() ? inputs[number] : graph.nodes[number];
    if (number >= inputs.size() && !(node.defined() && is_variable(node.data()))) continue;
    substitutes.leaves[number] = replacements.contains(node.id()) ? replacements.at(node.id()) : node;
  }
  return rebuild_graph(graph, "the graph", {}, substitutes).outputs;
}

}  // namespace hetu
