#include "graph/specialise.h"

#include <map>
#include <unordered_set>

#include "graph/control_primitives.h"
#include "graph/scope.h"

namespace hetu {
namespace {

std::span<const Node> targets_of(const NodeData& node) {
  if (!node.op.traits.differentiates) return {};
  return std::span(node.inputs).last(static_cast<size_t>(node.attributes.integer("targets")));
}

// A value of its own, which no other node shares and no rewrite for stability looks through.
Value distinct_float(Value value) { return identity(is_floating(value.dtype()) ? value : cast(value, DType::Float32)); }

/// Lowers the nodes of the whole graph, or of one loop's body. A loop within them is left to its own node.
class Specialiser {
 public:
  Specialiser(LoweringContext& context, const Scope* loop, LoweredNodes& lowered)
      : context_(context), loop_(loop), lowered_(lowered) {}

  void run(const std::vector<Node>& order, const std::vector<bool>& left_out = {}) {
    std::unordered_set<const NodeData*> targets;
    for (const Node& node : order) {
      for (const Node& target : targets_of(node.data())) targets.insert(&target.data());
    }
    for (size_t place = 0; place < order.size(); ++place) {
      if (!left_out.empty() && left_out[place]) continue;
      const NodeData& data = order[place].data();
      const bool given = loop_ != nullptr && lowered_.contains(&data);
      if (!given && innermost_loop(data) != loop_) continue;
      Values& outputs = given ? lowered_[&data] : lowered_.emplace(&data, lower(data)).first->second;
      if (context_.revise && loop_ == nullptr) context_.revise(data, outputs);
      if (targets.contains(&data) && !outputs.empty()) outputs.front() = distinct_float(outputs.front());
    }
  }

 private:
  static const Scope* innermost_loop(const NodeData& node) {
    const Scope* scope = node.scope.get();
    while (scope != nullptr && !scope->is_loop()) scope = scope->parent.get();
    return scope;
  }

  Values lower(const NodeData& node) {
    const Scope* scope = node.scope.get();
    context_.graph.origin = {&node, context_.place(node.site.device)};
    inputs_.clear();
    entered_.clear();
    // A gradient's targets stay outside: it reaches them through their switches.
    const size_t entering = scope == loop_ ? 0 : node.inputs.size() - targets_of(node).size();
    for (const Node& input : node.inputs) {
      const auto found = lowered_.find(&input.data());
      if (found == lowered_.end()) {
        // A node of its own body, or of the other mode.
        inputs_.push_back(&entered_.emplace_back(Values{fill(context_.graph, {}, 0)}));
      } else if (inputs_.size() < entering && encloses(input.data().scope.get(), scope)) {
        inputs_.push_back(&entered_.emplace_back(found->second));
        for (Value& value : entered_.back()) value = enter(value, scope);
      } else {
        inputs_.push_back(&found->second);
      }
    }
    return lower_node(context_, node, inputs_);
  }

  Value enter(Value value, const Scope* scope) {  // NOLINT(misc-no-recursion): as deep as the user's calls were
    if (scope == loop_ || value.made_by(kDecide)) return value;
    const std::vector<Instruction*>& order = context_.graph.order;
    while (guarded_ < order.size()) guards_.add(*order[guarded_++]);
    const Value decision = lowered_.at(&scope->decision.data()).front();
    if (guards_.of(value) == guards_.of_side(decision, scope->side)) return value;
    Value& inside = switches_[{value.producer->index, value.output, scope}];
    if (!inside) inside = switched(enter(value, scope->parent.get()), decision, scope->side);
    return inside;
  }

  LoweringContext& context_;
  const Scope* loop_;
  LoweredNodes& lowered_;
  std::vector<const Values*> inputs_;
  std::deque<Values> entered_;
  Guards guards_;
  size_t guarded_ = 0;  // the instructions that `guards_` knows
  std::map<std::tuple<size_t, int, const Scope*>, Value> switches_;
};

FetchForm fetch(const NodeData& node, const Values& outputs, int64_t& slot) {
  if (outputs.empty()) return {};
  const Value value = outputs.front();
  require(!value.type().csr, ErrorKind::Type, "{}: a sparse feed cannot be fetched", node);
  value.graph().origin.node = &node;
  if (!value.producer->primitive->row_sparse) {
    result(value, slot++);
    return {FetchForm::Kind::Dense, value.shape()};
  }
  result(value.operand(0), slot++);
  result(value.operand(1), slot++);
  return {FetchForm::Kind::Rows, value.shape()};
}

}  // namespace

void specialise_body(LoweringContext& context, const Scope& loop, const std::vector<Node>& order,
                     LoweredNodes& lowered) {
  Specialiser(context, &loop, lowered).run(order);
}

std::vector<FetchForm> specialise(LoweringContext& context, const std::vector<Node>& order,
                                  const std::vector<Node>& fetches) {
  for (const Node& node : fetches) require_visible(node.data(), nullptr);
  LoweredNodes lowered(order.size());
  Specialiser(context, nullptr, lowered).run(order, of_the_other_mode(order, fetches, context.training));

  std::vector<FetchForm> forms;
  forms.reserve(fetches.size());
  int64_t slot = 0;
  for (const Node& node : fetches) forms.push_back(fetch(node.data(), lowered.at(&node.data()), slot));
  return forms;
}

}  // namespace hetu
