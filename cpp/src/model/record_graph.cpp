#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "graph/control_primitives.h"
#include "graph/scope.h"
#include "model/graph_records.h"
#include "ops/variable.h"
#include "train/step_gradients.h"
#include "train/update_rules.h"

namespace hetu {
namespace {

bool is(const Node& node, RecordKind record_kind) { return node.data().op.traits.record_kind == record_kind; }

/// Whether the constructor of another node makes it.
bool is_part(const Node& node) { return is(node, RecordKind::Part) || is(node, RecordKind::GradientSums); }

/// What a branch returned for this `cond` node.
const Node& returned(const Node& cond, bool side) { return cond.inputs()[side ? 1 : 2].inputs().front(); }
const Scope* scope_of(const Node& cond, bool side) { return cond.inputs()[side ? 1 : 2].data().scope.get(); }

NodeArguments attributes_of_table(const StateSpec& state, const DynamicTableOptions& options) {
  NodeArguments attributes{{"min_count", options.min_count},
                           {"offset", state.sampler ? state.sampler->offset : state.fill}};
  if (options.max_age) attributes["max_age"] = *options.max_age;
  if (options.max_rows) attributes["max_rows"] = *options.max_rows;
  if (options.max_bytes) attributes["max_bytes"] = *options.max_bytes;
  if (!state.sampler) return attributes;
  attributes["distribution"] = static_cast<int64_t>(state.sampler->distribution);
  attributes["scale"] = state.sampler->scale;
  return attributes;
}

// NOLINTBEGIN(misc-no-recursion): as deep as branches and loops nest, which is bounded
class GraphRecorder {
 public:
  GraphRecorder(const std::vector<Node>& inputs, const std::vector<Node>& outputs) {
    require(!outputs.empty(), ErrorKind::Value, "there are no outputs");
    for (const Node& input : inputs) add_input(input);
    find_nodes(outputs);
    add_block(nullptr);
    graph.outputs = references(outputs);
  }

  RecordedGraph graph;

 private:
  void add_input(const Node& input) {
    const NodeData& data = input.data();
    require_visible(data, nullptr);
    require(!data.op.traits.optimizes, ErrorKind::Value, "{} has no value, and cannot be an input", data);
    GraphRecord record{
        .op = "input", .attributes = is_placeholder(data) ? arguments_of(input) : NodeArguments{}, .name = data.name()};
    const bool is_typed = !data.types.empty() && !data.guesses_dtype;
    record.attributes.emplace("dtype", is_typed ? static_cast<int64_t>(data.types.front().dtype) : -1);
    graph.inputs.push_back({add(std::move(record))});
    require(values_.emplace(&data, graph.inputs.back()).second, ErrorKind::Value, "{} is among the inputs twice", data);
  }

  /// Sorts what the outputs need by scope, and within one by age.
  void find_nodes(const std::vector<Node>& outputs) {
    for (const Node& output : outputs) require_visible(output.data(), nullptr);
    std::unordered_set<const NodeData*> seen;
    std::vector<Node> found;
    for (std::vector<Node> pending = outputs; !pending.empty();) {
      const Node node = std::move(pending.back());
      pending.pop_back();
      if (values_.contains(&node.data()) || !seen.insert(&node.data()).second) continue;
      found.push_back(node);
      std::ranges::copy(node.inputs(), std::back_inserter(pending));
    }
    std::ranges::sort(found, {}, &Node::id);
    for (const Node& node : found) {
      if (is(node, RecordKind::Branches)) results_of_[&node.inputs().front().data()].push_back(node);
      if (!is_part(node)) blocks_[node.data().scope.get()].push_back(node);
    }
  }

  size_t add(GraphRecord record, Node node = {}) {
    graph.records.push_back(std::move(record));
    graph.nodes.push_back(std::move(node));
    return graph.records.size() - 1;
  }

  std::vector<Reference> references(std::span<const Node> nodes) const {
    std::vector<Reference> found;
    for (const Node& node : nodes) {
      require(values_.contains(&node.data()), ErrorKind::Value, "{} cannot be saved apart from its training node",
              node.data());
      found.push_back(values_.at(&node.data()));
    }
    return found;
  }

  /// Adds a record that begins, divides or ends a block. `values` are the nodes that it stands for.
  void add_mark(const std::string& op, std::span<const Node> inputs, const std::vector<Node>& values = {},
                NodeArguments attributes = {}) {
    const size_t record = add({.op = op, .inputs = references(inputs), .attributes = std::move(attributes)});
    for (size_t output = 0; output < values.size(); ++output) values_[&values[output].data()] = {record, output};
  }

  GraphRecord call_of(const Node& node, std::span<const Node> inputs) const {
    return {std::string(node.operator_name()), references(inputs), arguments_of(node), computed_arguments(node)};
  }

  void add_block(const Scope* scope) {
    require(depth_++ <= kMaxSavedNesting, ErrorKind::Value, "branches and loops nest more than {} deep",
            kMaxSavedNesting);
    for (const Node& node : blocks_[scope]) {
      if (values_.contains(&node.data())) continue;
      if (is(node, RecordKind::Branches)) add_branches(results_of_.at(&node.inputs().front().data()));
      else if (is(node, RecordKind::Loop)) loop_body_of(node.data()).scans() ? add_scan(node) : add_loop(node);
      else if (node.data().op.traits.selects_output) add_output(node);
      else values_[&node.data()] = {add(record_of(node), node)};
    }
    --depth_;
  }

  void add_output(const Node& node) {
    const size_t producer = values_.at(&node.inputs().front().data()).record;
    values_[&node.data()] = {producer, static_cast<size_t>(node.data().attributes.integer("output"))};
  }

  void add_branches(const std::vector<Node>& results) {
    const auto add_branch = [&](bool side) {
      add_block(scope_of(results.front(), side));
      std::vector<Node> given;
      given.reserve(results.size());
      for (const Node& result : results) given.push_back(returned(result, side));
      return given;
    };
    add_mark("if", results.front().inputs().front().inputs());
    add_mark("else", add_branch(true));
    add_mark("end_if", add_branch(false), results);
  }

  // A loop's last inputs are a `cond` of each variable's next value and its old one, then the condition.
  void add_loop(const Node& loop) {
    const std::vector<Node>& inputs = loop.inputs();
    const Node& last = inputs[inputs.size() - 2];
    std::vector<Node> initial;
    std::vector<Node> variables;
    std::vector<Node> next;
    const Scope* scope = last.data().scope.get();
    for (const Node& result : results_of_.at(&last.inputs().front().data())) {
      variables.push_back(returned(result, false));
      initial.push_back(variables.back().inputs().front());
      next.push_back(returned(result, true).inputs().back());
      std::erase(blocks_[scope], result);
    }
    add_mark("while", initial, variables);
    add_block(scope);
    add_mark("do", std::span(inputs).last(1));
    add_block(scope_of(last, true));
    add_mark("end_while", next, {loop});
  }

  void add_scan(const Node& loop) {
    const LoopBody& body = loop_body_of(loop.data());
    std::vector<Node> given = body.variables;
    given.insert(given.end(), body.elements.begin(), body.elements.end());
    add_mark("scan", std::span(loop.inputs()).first(given.size()), given,
             {{"carried", std::ssize(body.variables)}, {"reverse", loop.data().attributes.integer("reverse")}});
    add_block(body.scope);
    std::vector<Node> results;
    for (const Node& result : body.results(loop.data())) results.push_back(result.inputs().back());
    add_mark("end_scan", results, {loop});
  }

  GraphRecord record_of(const Node& node) {
    const NodeData& data = node.data();
    if (is(node, RecordKind::Optimizer)) return training_record(node);
    if (is(node, RecordKind::GradientNorm)) return norm_record(node);
    if (is_variable(data)) {
      const TensorType& type = data.types.front();
      const StateSpec& state = data.states.front();
      GraphRecord record{.op = state.dynamic ? "dynamic_table" : "variable",
                         .attributes = {{"dtype", static_cast<int64_t>(type.dtype)},
                                        {"shape", type.shape},
                                        {"role", static_cast<int64_t>(state.role)}},
                         .name = data.given_name};
      if (state.dynamic) record.attributes.merge(attributes_of_table(state, *state.dynamic));
      return record;
    }
    require(!data.op.traits.fed, ErrorKind::Value, "the outputs need {}, so it must be among the inputs", data);
    require(dynamic_cast<const HostFunction*>(data.payload.get()) == nullptr, ErrorKind::Value,
            "{} calls a function of this program, and no file can hold a callback", data);
    require(data.op.signature.is_public, ErrorKind::Value, "{} has no form that a file can hold", data);
    std::vector<Node> given = node.inputs();
    std::erase_if(given, [](const Node& input) { return is_part(input) && input.data().op.traits.fed; });
    return call_of(node, given);
  }

  /// The number of the record of a node's schedule, which several nodes may share.
  int64_t schedule_of(const Node& node) {
    const auto schedule = settings_of(node.data()).schedule();
    const auto [entry, is_new] = schedules_.emplace(schedule, std::ssize(graph.records));
    if (!is_new) return entry->second;
    const Scheduler::Recipe recipe = schedule->recipe();
    require(!recipe.kind.empty(), ErrorKind::Value,
            "the schedule of {} is a callback of this program, which no file can hold. Use one of Hetu's", node.data());
    const Scheduler::State state = schedule->state();
    std::vector numbers(state.begin(), state.end());
    numbers.insert(numbers.end(), recipe.arguments.begin(), recipe.arguments.end());
    add({.op = "schedule", .name = std::string(recipe.kind), .numbers = std::move(numbers)});
    return entry->second;
  }

  GraphRecord training_record(const Node& node) {
    const auto given = std::span(node.inputs()).first(given_inputs(node.data()));
    GraphRecord record = call_of(node, given);
    record.name = settings_of(node.data()).rule->name;
    record.attributes["schedule"] = schedule_of(node);
    for (const Node& part : std::span(node.inputs()).subspan(given.size())) {
      if (is(part, RecordKind::GradientSums)) {
        training_of_[&part.data()] = node;
        continue;
      }
      GraphRecord group = call_of(part, part.inputs());
      group.op = "parameter_group";
      if (part.data().payload) group.attributes["schedule"] = schedule_of(part);
      add(std::move(group));
    }
    return record;
  }

  GraphRecord norm_record(const Node& node) const {
    const auto training = training_of_.find(&node.inputs().back().data());
    if (training != training_of_.end())
      return {.op = "accumulated_gradient_norm", .inputs = references({&training->second, 1})};
    return {.op = weight_inputs(node.data()) > 0 ? "weighted_gradient_norm" : "gradient_norm",
            .inputs = references(node.inputs())};
  }

  std::unordered_map<const NodeData*, Reference> values_;
  std::unordered_map<const Scope*, std::vector<Node>> blocks_;
  std::unordered_map<const NodeData*, std::vector<Node>> results_of_;  // by decision
  std::unordered_map<const NodeData*, Node> training_of_;              // by its sums
  std::map<std::shared_ptr<Scheduler>, int64_t> schedules_;
  int depth_ = 0;
};
// NOLINTEND(misc-no-recursion)

}  // namespace

RecordedGraph record_graph(const std::vector<Node>& inputs, const std::vector<Node>& outputs) {
  RecordedGraph graph = GraphRecorder(inputs, outputs).graph;
  // A cut may have taken what a constructor insists on, such as a variable to train.
  rebuild_graph(graph, "the cut graph");
  return graph;
}

std::vector<std::pair<StateKey, const StateSpec*>> states_of(const Node& node) {
  std::vector<std::pair<StateKey, const StateSpec*>> states;
  const auto add = [&](const Node& owner) {
    int64_t slot = 0;
    for (const StateSpec& spec : owner.data().states) states.emplace_back(StateKey{owner.id(), slot++}, &spec);
  };
  add(node);
  for (const Node& input : node.inputs()) {
    if (is(node, RecordKind::Optimizer) && is(input, RecordKind::GradientSums)) add(input);
  }
  return states;
}

}  // namespace hetu
