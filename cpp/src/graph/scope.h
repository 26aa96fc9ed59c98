// The branches and loop bodies of the user's graph.
#pragma once

#include "graph/operator.h"

namespace hetu {

struct Scope {
  std::shared_ptr<const Scope> parent;
  Node decision;     ///< Undefined for a loop.
  bool side = true;  ///< What the decision must be for the branch to run.

  bool is_loop() const { return !decision.defined(); }
};

/// The payload of a `while_loop` or a `scan`. The node's inputs are its variables' initial values, what it scans, what
/// its body captures, and then the body's results: the next values, and the condition or what is stacked.
struct LoopBody : Payload {
  bool scans() const { return !elements.empty(); }
  size_t given() const { return variables.size() + elements.size(); }
  std::span<const Node> results(const NodeData& loop) const {
    return std::span(loop.inputs).subspan(given() + captures.size());
  }

  const Scope* scope = nullptr;
  std::vector<Node> variables;
  std::vector<Node> elements;  ///< Of what it scans.
  std::vector<Node> captures;
  std::vector<Node> order;  ///< The captures, the variables and elements, then the body's nodes.
};

inline const LoopBody& loop_body_of(const NodeData& loop) { return static_cast<const LoopBody&>(*loop.payload); }

/// Whether `inner` is `outer` or lies within it. Null is the whole graph.
bool encloses(const Scope* outer, const Scope* inner);

/// While it lives, the nodes that this thread makes belong to a new scope.
class OpenScope {
 public:
  explicit OpenScope(Node decision = {}, bool side = true);
  OpenScope(const OpenScope&) = delete;
  OpenScope& operator=(const OpenScope&) = delete;
  ~OpenScope();

  const Scope* get() const { return scope_.get(); }

 private:
  std::shared_ptr<const Scope> scope_;
};

/// The branch or loop that this thread's new nodes belong to, or null.
const Scope* open_scope();

/// Puts a new node in the open scope, and checks that it may read its inputs from there.
void enter_open_scope(NodeData& node);

/// Throws unless a reader in `scope` may use `node`.
void require_visible(const NodeData& node, const Scope* scope);

}  // namespace hetu
