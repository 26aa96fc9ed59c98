// Which elementwise instructions can run in one pass over memory.
#pragma once

#include "graph/typed_graph.h"
#include "primitives/elementwise_table.h"

namespace hetu {

inline bool is_elementwise(const Instruction& instruction) {
  return instruction.primitive->kind == PrimitiveKind::Elementwise;
}

/// Whether the function's result takes one byte for each element on its way from one program to others.
inline bool is_stored_as_bool(Elementwise function, const Shape& shape) {
  using enum Elementwise;
  constexpr int64_t kLeastElements = 1024;
  return (function == Less || function == LessEqual || function == Equal) && shape.elements() >= kLeastElements;
}

/// For each instruction, an index that it shares with those that it fuses with.
std::vector<size_t> elementwise_components(const Graph& graph);

}  // namespace hetu
