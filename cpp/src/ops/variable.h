#pragma once

#include "graph/lowering.h"

namespace hetu {

/// A variable that starts as `state` says. Its role and device are filled in.
Node make_variable(const std::string& name, StateSpec state, bool trainable, const Site& site);

bool is_variable(const NodeData& node);
bool is_placeholder(const NodeData& node);

/// The dtype that data of `given` has in a graph unless the user names one.
constexpr DType default_dtype(DType given) {
  return is_floating(given) || given == DType::Bool ? DType::Float32 : given;
}

}  // namespace hetu
