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

/// `value`, broadcast to the shape of `variable`, which it overwrites after all the run's reads. It has no gradient.
Node assign_op(const Node& variable, const Node& value, const Site& site = {});
Node fill_op(const Node& variable, const Scalar& value, const Site& site = {});

}  // namespace hetu
