// A matmul that passes have joined with its neighbours, after differentiation.
#pragma once

#include "graph/typed_graph.h"

namespace hetu {

/// Whether it is a `kMatmul` that no pass has added to.
bool is_plain_matmul(const Instruction& instruction);

/// Under mixed precision, lets a `kMatmul`, or what packs its factor, round float32 factors and results to `half`
/// itself. Only for a back end that mixes precisions, and after the last use of `FusedMatmul`.
void set_rounding(Instruction& instruction, DType half);

/// That dtype, or float32.
DType rounding_of(const Attributes& attributes);

/// The parts of a `kMatmul`: (a, b, then addends, then if "gated" a gate). It adds, applies a "relu", and is then zero
/// unless the gate is positive. If "packed", b is in the back end's own order. A second output is the row of b's column
/// sums. A back end's `MatmulForms` say which of these its kernels take.
///
/// With the attribute "gelu" it applies the tanh form of that, and a second output is its argument; or if it is gated,
/// it multiplies by the slope at the gate. With "sums_a", the second output is the row of a's row sums: a back end
/// that has column sums in half precision has those too.
struct FusedMatmul {
  explicit FusedMatmul(const Instruction& instruction);

  Value emit() const;

  /// The same, in the place of `instruction`, whose readers then need no change.
  void overwrite(Instruction& instruction) const;

  Origin origin;
  TensorType type;
  Value a;
  Value b;
  Values addends;
  bool relu = false;
  Value gate;
  bool packed = false;
  bool sums_b = false;
  bool sums_a = false;
  bool gelu = false;
  bool keeps_argument = false;
};

}  // namespace hetu
