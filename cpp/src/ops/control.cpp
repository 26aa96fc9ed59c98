#include "hetu/ops/control.h"

#include <algorithm>
#include <array>
#include <unordered_set>

#include "core/convert.h"
#include "graph/control_primitives.h"
#include "graph/known_values.h"
#include "graph/outputs.h"
#include "graph/scope.h"
#include "graph/specialise.h"
#include "ops/constants.h"
#include "primitives/loops/loop.h"
#include "primitives/primitives.h"
#include "primitives/tables/embedding.h"

namespace hetu {
namespace {

constexpr OperatorTraits kPart{.exact = kAllInputs, .record_kind = RecordKind::Part};

const Operator kDecisionOp{
    "condition", {.exact = kAllInputs, .no_gradient = kAllInputs, .record_kind = RecordKind::Part}, [](Lowering& op) {
  require_shape(may_equal(op[0].count(), 1), "the condition is {}, but must have one element", op[0]);
  return decide(op[0]);
}};

const Operator kBranchResultOp{"branch_result", kPart, [](Lowering& op) { return op[0]; }};
const Operator kLoopVariableOp{"loop_variable", kPart,
                               [](Lowering& op) { return op.has("scalar") ? reshape(op[0], {}) : op[0]; }};

const Operator kNumberOp{"number(; value: number)", [](Lowering& op) {
  return fill(op.graph, {op.scalar("value").integer ? DType::Int64 : DType::Float32, {1}}, op.scalar("value"));
}};

bool is_number_node(const Node& node) { return &node.data().op == &kNumberOp; }

/// The number that a node is, or that a loop's variable starts as.
std::optional<Scalar> number_of(const Node& node) {
  const NodeData& source = (&node.data().op == &kLoopVariableOp ? node.inputs()[0] : node).data();
  return &source.op == &kNumberOp ? std::optional(source.attributes.scalar("value")) : std::nullopt;
}

const Operator kLoopNextOp{"loop_body", kPart, [](Lowering& op) {
  const Value next = op[0].shape() == Shape{1} ? at_least_1d(op[1]) : op[1];
  const bool matches = may_match(op[0].shape(), next.shape());
  const bool may_differ = !is_floating(op[0].dtype()) || !is_floating(next.dtype()) || number_of(op.node.inputs[0]);
  require(matches && (may_differ || op[0].dtype() == next.dtype()), matches ? ErrorKind::Type : ErrorKind::Shape,
          "it turns variable {} from {} into {}, but must keep its type", op.integer("variable"), op[0], next);
  return next;
}};

/// A number takes the dtype that it meets, unless that is an integer's and cannot hold it.
DType dtype_beside(const Scalar& number, DType own, DType other) {
  return is_floating(other) || (number.integer && rounded_to(other, number) == number && other != DType::UInt64)
             ? other
             : promoted(own, other);
}

Value lower_cond(Lowering& op) {
  std::array sides{op[1], op[2]};
  const auto returned = [&](size_t side) -> const Node& { return op.node.inputs[1 + side].inputs()[0]; };
  const auto is_number = [&](size_t side) { return is_number_node(returned(side)); };
  DType dtype = sides[0].dtype() == sides[1].dtype() ? sides[0].dtype() : promoted(sides[0].dtype(), sides[1].dtype());
  bool may_differ = !is_floating(sides[0].dtype()) || !is_floating(sides[1].dtype());
  for (const size_t side : {0U, 1U}) {
    const std::optional<Scalar> number = number_of(returned(side));
    // In a loop, only the pass that ends it returns the variable.
    if (!number || is_number(1 - side) || (!is_number(side) && &returned(0).data().op != &kLoopNextOp)) continue;
    dtype = dtype_beside(*number, sides[side].dtype(), sides[1 - side].dtype());
    may_differ = true;
    if (is_number(side)) sides[side] = fill(op.graph, {dtype, sides[1 - side].shape()}, *number);
  }
  const bool matches = may_match(sides[0].shape(), sides[1].shape());
  require(matches && (may_differ || sides[0].dtype() == sides[1].dtype()), matches ? ErrorKind::Type : ErrorKind::Shape,
          "the true branch gives {} and the false branch {}, but they must give one type", op[1], op[2]);
  for (Value& side : sides)
    side = sides[0].type().csr ? side : reshape(promote(side, dtype), refined(sides[0].shape(), sides[1].shape()));
  return merge(sides[0], sides[1], op[0]);
}

const Operator kCondOp{"cond", {.exact = kAllInputs, .decides = true, .record_kind = RecordKind::Branches}, lower_cond};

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

/// The random step of a loop's first pass, from which the others count on. It lies far from that of any other run or
/// outer pass, and an f64 holds it exactly.
Value first_random_step(const Lowering& op) {
  const Value outer = cast(random_step(op), DType::Int64);
  return cast(emit(kHashIds, {outer}, {}, {{"seed", 0}, {"buckets", int64_t{1} << 52}}), DType::Float64);
}

/// A captured size stays one that the body can work out.
Value known_within(Graph& body, Value outer) {
  if (is_floating(outer.dtype()) || outer.shape().elements() > kMaxRank) return {};
  const KnownValue known = known_value(outer);
  if (!known.complete()) return {};
  std::vector<Scalar> elements;
  for (const KnownNumber number : known.numbers) elements.emplace_back(static_cast<int64_t>(number));
  return constant(body, outer.type(), elements);
}

/// `inputs` starts as the variables' first values and what is scanned. Gives none if it had to change their dtypes.
std::shared_ptr<Graph> lower_body(Lowering& op, Values& inputs, Values& results) {
  const LoopBody& body = loop_body_of(op.node);
  std::shared_ptr<Graph> graph = new_body(op.graph);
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
  inputs.resize(body.given());
  for (size_t i = 0; i < body.given(); ++i) {
    const Node& node = i < count ? body.variables[i] : body.elements[i - count];
    const TensorType& type = inputs[i].type();
    lowered[&node.data()] = {feed(*graph, static_cast<int64_t>(i), i < count ? type : element_of(type))};
  }
  for (size_t i = 0; i < body.captures.size(); ++i) {
    for (const Value output : op.outputs_of(body.given() + i)) {
      const Value known = known_within(*graph, output);
      lowered[&body.captures[i].data()].push_back(known ? known : pass_in(output));
    }
  }
  const auto draws = [&](const Node& node) {
    const OperatorTraits& traits = node.data().op.traits;
    return traits.random && (context.training || traits.assigns) && !lowered.contains(&node.data());
  };
  if (std::ranges::any_of(body.order, draws)) {
    const Value step = pass_in(first_random_step(op));
    context.random_step = step + position_feed(*graph, inputs.size());
  }
  specialise_body(context, *body.scope, body.order, lowered);

  results.clear();
  for (const Node& node : body.results(op.node)) results.push_back(lowered.at(&node.data()).front());
  bool settled = true;
  for (size_t i = 0; i < count; ++i) {
    const DType dtype = results[i].dtype();
    if (dtype == inputs[i].dtype()) continue;
    const std::optional<Scalar> number = number_of(op.node.inputs[i]);
    inputs[i] = number ? fill(op.graph, {dtype, inputs[i].shape()}, *number) : promote(op[i], dtype);
    settled = false;
  }
  if (!settled) return nullptr;
  graph->origin = op.graph.origin;
  for (size_t i = 0; i < results.size(); ++i) {
    if (i < count || body.scans()) return_from_body(results[i], i, op.graph.origin.device);
    else return_from_body(cast(results[i], DType::Bool), i, cpu());
  }
  for (const Instruction* instruction : graph->order) {
    require(instruction->targets.empty(), ErrorKind::Value, "{} changes state, which a loop's body cannot do",
            *instruction->origin.node);
  }
  return graph;
}

void require_scannable(Value x) {
  require_shape(x.rank() > 0, "it scans along the first axis, but {} has none", x);
  require(!x.type().csr, ErrorKind::Type, "it cannot scan the sparse {}", x);
}

int64_t common_length(std::span<const Value> xs) {
  std::ranges::for_each(xs, require_scannable);
  Value known = xs.front();
  for (const Value x : xs) {
    require_shape(may_equal(x.size(0), known.size(0)), "it scans {} and {}, whose first axes must be equally long",
                  known, x);
    if (x.size(0).known()) known = x;
  }
  return known.size(0);
}

Value lower_loop(Lowering& op) {
  const LoopBody& loop = loop_body_of(op.node);
  LoopForm form{.carried = loop.variables.size(), .scanned = loop.elements.size()};
  if (loop.scans()) {
    form.length = common_length(std::span(op.inputs()).subspan(form.carried, form.scanned));
    form.reverse = op.flag("reverse");
  }
  Values inputs = op.inputs();
  for (size_t i = 0; i < form.carried; ++i) {
    if (loop.variables[i].data().attributes.has("scalar")) inputs[i] = reshape(inputs[i], {});
  }
  Values results(inputs.end() - std::ssize(loop.results(op.node)), inputs.end());
  std::shared_ptr<Graph> body;
  for (size_t attempt = 0; !op.context.checking_only() && !(body = lower_body(op, inputs, results)); ++attempt)
    require(attempt <= 3 * form.carried, ErrorKind::Type,
            "its variables change their dtypes from pass to pass. Cast what the body returns");
  std::vector<TensorType> types;
  for (size_t i = 0; i < results.size(); ++i) {
    if (i < form.carried) types.push_back(results[i].type());
    else if (form.length) types.push_back(stack_of(results[i].type(), *form.length));
  }
  form.inputs = inputs.size();
  const Value first = op.graph.emit(kLoop, inputs, types, form.attributes());
  first.producer->body = std::move(body);
  for (int i = 1; i < std::ssize(types); ++i) op.more_outputs.push_back(first.sibling(i));
  return first;
}

constexpr OperatorTraits kLoops{.exact = kAllInputs, .decides = true, .record_kind = RecordKind::Loop};

const Operator kLoopOp{"while_loop", kLoops, lower_loop};
const Operator kScanOp{"scan", kLoops, lower_loop};

// It is lowered only for its type.
const Operator kScanElementOp{"scan_element", kPart, [](Lowering& op) {
  require_scannable(op[0]);
  return stand_in(op.graph, element_of(op[0].type()));
}};

const Operator kScanOutputOp{
    "scan_output", kPart, [](Lowering& op) { return is_number_node(op.node.inputs[0]) ? reshape(op[0], {}) : op[0]; }};

const Operator kScanCarryOp{"scan_carry", kPart, [](Lowering& op) {
  const Value carry = op[0];
  const std::optional<Scalar> initial = number_of(op.node.inputs[0]);
  // The classic constructors make (1,) of a scalar.
  const auto is_scalar = [](Value x) { return x.rank() <= 1 && x.count() == 1; };
  Value next = is_scalar(carry) && is_scalar(op[1]) ? reshape(op[1], carry.shape()) : op[1];
  if (is_number_node(op.node.inputs[1])) {
    const Scalar number = op.node.inputs[1].data().attributes.scalar("value");
    next = fill(op.graph, {dtype_beside(number, next.dtype(), carry.dtype()), carry.shape()}, number);
  }
  const bool matches = may_match(carry.shape(), next.shape());
  const bool same = carry.dtype() == next.dtype();
  const bool may_differ = initial || (!is_floating(carry.dtype()) && !is_floating(next.dtype()));
  require(matches && (same || may_differ), matches ? ErrorKind::Type : ErrorKind::Shape,
          "the step turns carry {} from {} into {}, but must keep its type", op.integer("carry"), carry, next);
  if (!same)
    next = promote(
        next, initial ? dtype_beside(*initial, carry.dtype(), next.dtype()) : promoted(carry.dtype(), next.dtype()));
  return reshape(next, refined(carry.shape(), next.shape()));
}};

/// What stands for `initial` within a loop's body. If `scalar`, it has rank 0.
Node loop_variable(const Node& initial, bool scalar, const Site& site) {
  const Attributes attributes = scalar ? Attributes{{"scalar", true}} : Attributes{};
  const auto own = std::make_shared<NodeData>(kLoopVariableOp, std::vector{initial}, attributes, site);
  Node variable = finish(own);
  // Only the run settles its dtype, and its value changes.
  own->guesses_dtype |= !own->types.empty() && (!is_floating(own->types[0].dtype) || number_of(initial));
  own->known.clear();
  return variable;
}

/// Finds the nodes of the body and those that it captures, without walking the graph before it.
void trace_body(LoopBody& body, const std::vector<Node>& results) {
  std::unordered_set<const NodeData*> inside;
  std::vector<Node> nodes = body.variables;
  nodes.insert(nodes.end(), body.elements.begin(), body.elements.end());
  for (const Node& node : nodes) inside.insert(&node.data());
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

/// `inputs` are the initial values and what is scanned.
Node finish_loop(const Operator& op, const std::shared_ptr<LoopBody>& body, std::vector<Node> inputs,
                 const std::vector<Node>& results, const Attributes& attributes, const Site& site) {
  trace_body(*body, results);
  inputs.insert(inputs.end(), body->captures.begin(), body->captures.end());
  inputs.insert(inputs.end(), results.begin(), results.end());
  auto node = std::make_shared<NodeData>(op, std::move(inputs), attributes, site);
  node->payload = body;
  return finish(std::move(node));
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
    for (const Node& variable : variables) loop->variables.push_back(loop_variable(variable, false, site));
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
  return outputs_of(finish_loop(kLoopOp, loop, variables, results, {}, site), variables.size(), site);
}

Scanned scan(const std::function<Scanned(const std::vector<Node>&, const std::vector<Node>&)>& step,
             const std::vector<Node>& initial, const std::vector<Node>& xs, bool reverse, const Site& site) {
  require_argument(!xs.empty(), kScanOp, site, "it needs at least one node to scan");
  auto loop = std::make_shared<LoopBody>();
  std::vector<Node> results;
  {
    const OpenScope scope;
    loop->scope = scope.get();
    for (const Node& node : initial) loop->variables.push_back(loop_variable(node, is_number_node(node), site));
    for (const Node& x : xs) loop->elements.push_back(apply(kScanElementOp, {x}, {}, site));
    const Scanned next = step(loop->variables, loop->elements);
    require_argument(next.carry.size() == initial.size(), kScanOp, site, "its step gives {} nodes for a carry of {}",
                     next.carry.size(), initial.size());
    for (size_t i = 0; i < initial.size(); ++i)
      results.push_back(apply(kScanCarryOp, {loop->variables[i], next.carry[i]}, {{"carry", i}}, site));
    for (const Node& y : next.ys) results.push_back(apply(kScanOutputOp, {y}, {}, site));
  }
  require_argument(!results.empty(), kScanOp, site, "its step gives neither a carry nor an output");
  std::vector<Node> inputs = initial;
  inputs.insert(inputs.end(), xs.begin(), xs.end());
  const Node node = finish_loop(kScanOp, loop, std::move(inputs), results, {{"reverse", reverse}}, site);
  const std::vector<Node> outputs = outputs_of(node, results.size(), site);
  const auto border = outputs.begin() + std::ssize(initial);
  return {{outputs.begin(), border}, {border, outputs.end()}};
}

}  // namespace hetu
