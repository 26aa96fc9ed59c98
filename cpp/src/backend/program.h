#pragma once

#include <array>
#include <vector>

#include "graph/typed_graph.h"
#include "primitives/elementwise_table.h"

namespace hetu {

/// A fused group of elementwise primitives, all of one shape and dtype. Its values are numbered: the inputs, then the
/// constants, then the operations.
struct Program {
  struct Operation {
    Elementwise function;
    std::array<int, 3> operands;            ///< -1 past the function's last.
    const NodeData* checked_for = nullptr;  ///< Set if an integer's fault refuses the run: the node to name.

    bool operator==(const Operation&) const = default;
  };

  DType dtype = DType::Float32;  ///< float32, float64 or int64.
  int inputs = 0;
  std::vector<Scalar> constants;
  std::vector<Operation> operations;
  std::vector<int> outputs;

  int first_operation() const { return inputs + static_cast<int>(constants.size()); }
  bool operator==(const Program&) const = default;
};

/// Runs its instruction's program: the only elementwise primitive that reaches a back end. Each operand has a dtype of
/// its own, and is converted as it is loaded or stored. All outputs have the same strides, and each may coincide with
/// an input. A batch has several times the program's inputs, and outputs.
extern const Primitive kFused;

/// The same, if an operation is checked. A fault's detail is its number times `kFaultCodes`, plus its code.
extern const Primitive kCheckedFused;

inline bool is_fused(const Primitive& primitive) { return &primitive == &kFused || &primitive == &kCheckedFused; }

}  // namespace hetu
