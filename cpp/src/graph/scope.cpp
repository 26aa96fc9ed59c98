#include "graph/scope.h"

namespace hetu {
namespace {

thread_local std::shared_ptr<const Scope> innermost_scope;

}  // namespace

bool encloses(const Scope* outer, const Scope* inner) {
  while (inner != outer && inner != nullptr) inner = inner->parent.get();
  return inner == outer;
}

const Scope* open_scope() { return innermost_scope.get(); }

OpenScope::OpenScope(Node decision, bool side)
    : scope_(std::make_shared<Scope>(Scope{innermost_scope, std::move(decision), side})) {
  innermost_scope = scope_;
}

OpenScope::~OpenScope() { innermost_scope = scope_->parent; }

void require_visible(const NodeData& node, const Scope* scope) {
  require(encloses(node.scope.get(), scope), ErrorKind::Value,
          "{} was made inside a branch or a loop, and has a value only there. Return it from that function", node);
}

void enter_open_scope(NodeData& node) {
  require(innermost_scope == nullptr || !node.op.traits.optimizes, ErrorKind::Value,
          "{} cannot be made inside a branch or a loop. Return the loss from there, and minimize it outside", node);
  // Variables and feeds exist whichever way a run goes.
  const bool is_leaf = node.op.traits.fed || (node.inputs.empty() && !node.states.empty());
  if (!is_leaf) node.scope = innermost_scope;
  if (node.op.traits.decides) return;
  for (const Node& input : node.inputs) require_visible(input.data(), node.scope.get());
}

}  // namespace hetu
