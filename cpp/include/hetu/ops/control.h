// Control flow and assignment. A node that is made inside one of these functions can be used only there; variables,
// placeholders and loaders are exempt.
#pragma once

#include <functional>

#include "hetu/core/scalar.h"
#include "hetu/graph/node.h"

namespace hetu {

using Branch = std::function<std::vector<Node>()>;

/// The nodes of `if_true` if the one element of `condition` is not zero, and otherwise those of `if_false`. Both are
/// called once, now, and must return equal shapes, and dtypes that are equal or can be promoted. A run computes only
/// the branch that it takes, and so does a gradient.
std::vector<Node> cond(const Node& condition, const Branch& if_true, const Branch& if_false, const Site& site = {});

/// The last values of `variables`, which `body` replaces with others of their shapes while `condition` is not zero.
/// Both functions are called once, now. An integer variable takes the dtype that the body gives it. The loop has no
/// gradient, and cannot change state.
std::vector<Node> while_loop(const std::function<Node(const std::vector<Node>&)>& condition,
                             const std::function<std::vector<Node>(const std::vector<Node>&)>& body,
                             const std::vector<Node>& variables, const Site& site = {});

/// What one step of a scan gives, and what the whole scan does.
struct Scanned {
  std::vector<Node> carry;
  std::vector<Node> ys;
};

/// Applies `step` to the carry, which starts as `initial`, and to each element along the first axis of `xs`; from the
/// last if `reverse`. Gives the final carry, and the steps' `ys` stacked in the order of `xs`. `step` is called once,
/// now. The carry keeps its types, but that integers may widen. The scan has gradients, and cannot change state.
Scanned scan(const std::function<Scanned(const std::vector<Node>& carry, const std::vector<Node>& x)>& step,
             const std::vector<Node>& initial, const std::vector<Node>& xs, bool reverse = false,
             const Site& site = {});

/// `value`, broadcast to the shape of `variable`, which it overwrites after all the run's reads. It has no gradient.
Node assign_op(const Node& variable, const Node& value, const Site& site = {});
Node fill_op(const Node& variable, const Scalar& value, const Site& site = {});

}  // namespace hetu
