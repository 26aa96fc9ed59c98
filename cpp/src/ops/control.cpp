#include "hetu/ops/control.h"

#include <algorithm>
#include <unordered_set>

#include "graph/control_primitives.h"
#include "graph/outputs.h"
#include "graph/scope.h"
#include "graph/specialise.h"
#include "primitives/embedding.h"
#include "primitives/primitives.h"
#include "primitives/random_step.h"

namespace hetu {
namespace {

const Operator kDecisionOp{"condition", {.exact = kAllInputs, .no_gradient = kAllInputs}, [](Lowering& op) {
  require_shape(op[0].shape().elements() == 1, "the condition is {}, but must have one element", op[0]);
  return decide(op[0]);
}};

const Operator kBranchResultOp{"branch_result", {.exact = kAllInputs}, [](Lowering& op) { return op[0]; }};

const Operator kCondOp{"cond", {.exact = kAllInputs, .decides = true}, [](Lowering& op) {
  require(op[1].type() == op[2].type(), op[1].shape() == op[2].shape() ? ErrorKind::Type : ErrorKind::Shape,
          "the true branch gives {} and the false branch {}, but they must give one type", op[1], op[2]);
  return merge(op[1], op[2], op[0]);
}};

std::vector<Node> build_branch(const Node& decision, bool side, const Branch& branch, const Site& site) {
  const OpenScope scope(decision, side);
  std::vector<Node> results = branch();
  for (Node& result : results) result = apply(kBranchResultOp, {result}, {}, site);
  return results;
}

std::vector<Node> choose(const Node& decision, const Branch& if_true, const Branch& if_false, const Site& site) {
  std::vector<Node> results = build_branch(decision, true, if_true, site);
  const std::vector<Node> others = build_branch(decision, false, if_false, site);
  require_argument(results.size() == others.size() && !results.empty(), kCondOp, site,
                   "the true branch gives {} nodes and the false branch {}, but they must give equally many, and some",
                   results.size(), others.size());
  for (size_t i = 0; i < results.size(); ++i) results[i] = apply(kCondOp, {decision, results[i], others[i]}, {}, site);
  return results;
}

// A loop's inputs are its initial values, what its body captures, then the body's next values and its condition.
struct LoopBody : Payload {
  const Scope* scope = nullptr;
  std::vector<Node> variables;
  std::vector<Node> captures;
  std::vector<Node> order;  ///< The captures, the variables, then the body's nodes.
};

/// The random step of a loop's first pass, from which the others count on. It lies far from that of any other run or
/// outer pass, and an f64 holds it exactly.
Value first_random_step(const Lowering& op) {
  const Value outer = cast(random_step(op), DType::Int64);
  return cast(emit(kHashIds, {outer}, {}, {{"seed", 0}, {"buckets", int64_t{1} << 52}}), DType::Float64);
}

std::shared_ptr<Graph> lower_body(Lowering& op, Values& inputs) {
  const auto& body = static_cast<const LoopBody&>(*op.node.payload);
  auto graph = std::make_shared<Graph>();
  graph->origin = op.graph.origin;
  LoweringContext context{.graph = *graph,
                          .training = op.context.training,
                          .default_device = op.context.default_device,
                          .number_of = op.context.number_of,
                          .precision = op.context.precision,
                          .gpus_name_workers = op.context.gpus_name_workers};
  context.precision.numerics = Numerics::Float;  // its scales are state
  const auto pass_in = [&](Value outer) {
    inputs.push_back(outer);
    return feed(*graph, std::ssize(inputs) - 1, outer.type());
  };
  LoweredNodes lowered;
  const size_t count = body.variables.size();
  for (size_t i = 0; i < count; ++i) lowered[&body.variables[i].data()] = {pass_in(op[i])};
  for (size_t i = 0; i < body.captures.size(); ++i) {
    for (const Value output : op.outputs_of(count + i)) lowered[&body.captures[i].data()].push_back(pass_in(output));
  }
  const auto draws = [&](const Node& node) {
    const OperatorTraits& traits = node.data().op.traits;
    return traits.random && (context.training || traits.assigns) && !lowered.contains(&node.data());
  };
  if (std::ranges::any_of(body.order, draws)) {
    const Value step = pass_in(first_random_step(op));
    const Value pass = feed(*graph, std::ssize(inputs), step.type());
    pass.producer->origin.device = cpu();
    context.random_step = step + pass;
  }
  specialise_body(context, *body.scope, body.order, lowered);

  const std::span<const Node> results = std::span(op.node.inputs).last(count + 1);
  graph->origin = op.graph.origin;
  for (size_t i = 0; i <= count; ++i) {
    const Value value = lowered.at(&results[i].data()).front();
    result(i < count ? value : cast(value, DType::Bool), static_cast<int64_t>(i));
    graph->order.back()->origin.device = i < count ? op.graph.origin.device : cpu();
  }
  for (const Instruction* instruction : graph->order) {
    require(instruction->targets.empty(), ErrorKind::Value, "{} changes state, which a loop's body cannot do",
            *instruction->origin.node);
  }
  return graph;
}

Value lower_loop(Lowering& op) {
  const size_t count = static_cast<const LoopBody&>(*op.node.payload).variables.size();
  Values inputs;
  std::shared_ptr<Graph> body;
  if (op.context.checking_only()) inputs = op.inputs();
  else body = lower_body(op, inputs);
  std::vector<TensorType> types;
  types.reserve(count);
  for (size_t i = 0; i < count; ++i) types.push_back(inputs[i].type());
  const Value first = op.graph.emit(kLoop, inputs, std::move(types), {{"inputs", inputs.size()}});
  first.producer->body = std::move(body);
  for (size_t i = 1; i < count; ++i) op.more_outputs.push_back(first.sibling(static_cast<int>(i)));
  return first;
}

const Operator kLoopOp{"while_loop", {.exact = kAllInputs, .decides = true}, lower_loop};
const Operator kLoopVariableOp{"loop_variable", {.exact = kAllInputs}, [](Lowering& op) { return op[0]; }};

const Operator kLoopNextOp{"loop_body", {.exact = kAllInputs}, [](Lowering& op) {
  const Value next = op[1];
  require(op[0].type() == next.type(), op[0].shape() == next.shape() ? ErrorKind::Type : ErrorKind::Shape,
          "it turns variable {} from {} into {}, but must keep its type", op.integer("variable"), op[0], next);
  return next;
}};

/// Finds the nodes of the body and those that it captures, without walking the graph before it.
void trace_body(LoopBody& body, const std::vector<Node>& results) {
  std::unordered_set<const NodeData*> inside;
  for (const Node& variable : body.variables) inside.insert(&variable.data());
  std::vector<Node> nodes = body.variables;
  for (std::vector<Node> pending = results; !pending.empty();) {
    const Node node = std::move(pending.back());
    pending.pop_back();
    if (!inside.insert(&node.data()).second) continue;
    nodes.push_back(node);
    if (encloses(body.scope, node.data().scope.get())) std::ranges::copy(node.inputs(), std::back_inserter(pending));
    else body.captures.push_back(node);
  }
  // A node is younger than its inputs, and than the decision of its branch.
  std::ranges::sort(nodes, {}, &Node::id);
  body.order = std::move(nodes);
}

}  // namespace

std::vector<Node> cond(const Node& condition, const Branch& if_true, const Branch& if_false, const Site& site) {
  return choose(apply(kDecisionOp, {condition}, {}, site), if_true, if_false, site);
}

std::vector<Node> while_loop(const std::function<Node(const std::vector<Node>&)>& condition,
                             const std::function<std::vector<Node>(const std::vector<Node>&)>& body,
                             const std::vector<Node>& variables, const Site& site) {
  require_argument(!variables.empty(), kLoopOp, site, "it needs at least one variable");
  auto loop = std::make_shared<LoopBody>();
  std::vector<Node> results;
  {
    const OpenScope scope;
    loop->scope = scope.get();
    for (const Node& variable : variables) loop->variables.push_back(apply(kLoopVariableOp, {variable}, {}, site));
    const Node goes_on = condition(loop->variables);
    const auto advance = [&] {
      std::vector<Node> next = body(loop->variables);
      require_argument(next.size() == variables.size(), kLoopOp, site, "its body gives {} nodes for {} variables",
                       next.size(), variables.size());
      for (size_t i = 0; i < next.size(); ++i)
        next[i] = apply(kLoopNextOp, {loop->variables[i], next[i]}, {{"variable", i}}, site);
      return next;
    };
    results = cond(goes_on, advance, [&] { return loop->variables; }, site);
    results.push_back(goes_on);
  }
  trace_body(*loop, results);
  std::vector<Node> inputs = variables;
  for (const std::vector<Node>* more : {&loop->captures, &results})
    inputs.insert(inputs.end(), more->begin(), more->end());
  auto node = std::make_shared<NodeData>(kLoopOp, std::move(inputs), Attributes{}, site);
  node->payload = loop;
  return outputs_of(finish(std::move(node)), variables.size(), site);
}

}  // namespace hetu
