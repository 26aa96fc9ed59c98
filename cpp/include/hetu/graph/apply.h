// Any operator by its name. docs/operators.md and the definitions in cpp/src/ops say what each takes.
#pragma once

#include <map>
#include <variant>

#include "hetu/graph/node.h"

namespace hetu {

/// The arguments of an operator that are no operands, by name. A string is one of an attribute's choices. A node stands
/// for its value, which must follow from sizes and constants, and is worked out whenever a plan is made.
using Arguments = std::map<std::string, std::variant<int64_t, double, Shape, DType, std::string, Node>, std::less<>>;

/// `apply_operator("cumulate", {x}, {{"axis", 1}})`
Node apply_operator(std::string_view name, std::vector<Node> operands, const Arguments& arguments = {},
                    const Site& site = {});

/// The node, and one for each further result of its operator.
std::vector<Node> results_of(const Node& node, const Site& site = {});

}  // namespace hetu
