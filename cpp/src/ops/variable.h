#pragma once

#include "graph/lowering.h"

namespace hetu {

/// A variable that starts as `state` says. Its role and device are filled in.
Node make_variable(const std::string& name, StateSpec state, bool trainable, const Site& site,
                   std::shared_ptr<const Payload> payload = nullptr);

/// `x`, if it has that shape, where -1 is any size.
Value with_declared_shape(Value x, const Shape& declared);

bool is_variable(const NodeData& node);
inline bool is_constant(const NodeData& node) {
  return is_variable(node) && node.states[0].role == StateSpec::Role::Constant;
}

inline bool is_dynamic(const NodeData& node) { return is_variable(node) && node.states[0].dynamic.has_value(); }

/// The id of the variable that this one is a `variable_copy` of, or else its own.
int64_t original_of(const NodeData& variable);

/// Likewise, but of a copy's copy it is the first copy's id. So a layer's parameter has that of its declaration.
int64_t declared_as(const NodeData& variable);

/// What the program calls it, and the models around it. They are set before any executor has the variable.
std::vector<std::string> identifiers_of(const NodeData& variable);
void identify(NodeData& variable, std::vector<std::string> identifiers);

bool is_placeholder(const NodeData& node);

/// The dtype that data of `given` has in a graph unless the user names one.
constexpr DType default_dtype(DType given) { return is_floating(given) ? DType::Float32 : given; }

}  // namespace hetu
