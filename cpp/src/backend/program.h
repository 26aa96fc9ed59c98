#pragma once

#include <array>
#include <vector>

#include "graph/typed_graph.h"
#include "primitives/elementwise_table.h"

namespace hetu {

/// A fused group of elementwise primitives, all of one shape and of float32 or float64. Its values are numbered:
/// the inputs, then the constants, then the operations.
struct Program {
  struct Operation {
    Elementwise function;
    std::array<int, 3> operands;  ///< -1 past the function's last.

    bool operator==(const Operation&) const = default;
  };

  int inputs = 0;
  std::vector<double> constants;
  std::vector<Operation> operations;
  std::vector<int> outputs;

  int first_operation() const { return inputs + static_cast<int>(constants.size()); }
  bool operator==(const Program&) const = default;
};

/// Runs its instruction's program: the only elementwise primitive that reaches a back end. All outputs have the same
/// strides, and each may coincide with an input. A batch has several times the program's inputs, and outputs.
extern const Primitive kFused;

}  // namespace hetu
