// The parts of `fuse_rows` that replace lookups, their adjoints and sorts.
#pragma once

#include "backend/row_terms.h"
#include "graph/rewrite.h"

namespace hetu {

inline bool works_on_cpu(const Instruction& instruction) {
  return instruction.origin.device.is_cpu() && has_no_empty_operand(instruction);
}

/// Lets sums read the rows that they add where those lie, and picks elements along an axis in one step.
void fuse_lookups(Graph& graph);

/// Sorts float32 without widening it, and finds the first largest element of a line in one step.
void fuse_sorts(Graph& graph);

}  // namespace hetu
