#pragma once

#include "graph/typed_graph.h"

namespace hetu {

/// `%3 = matmul(%1, %2) relu=1: f32[8,4] on cpu(0), for matmul "MatmulOp7" (train.py:41)`
std::string to_text(const Instruction& instruction);

/// A line for each instruction.
std::string to_text(const Graph& graph);

}  // namespace hetu
