// The forms of a float32 matrix product that only the CPU has. Passes emit them, after differentiation.
#pragma once

#include "graph/typed_graph.h"

namespace hetu {

/// (a, b, then at most two addends, then if "gated" a gate). It adds, applies a "relu", and is then zero
/// unless the gate is positive. If "packed", b is a `kPackMatrix`. A second output is the row of b's column sums.
extern const Primitive kCpuMatmul;

/// A matrix in the order in which products read it, which depends on the SIMD level.
extern const Primitive kPackMatrix;

Value pack_matrix(Value b);

/// Whether it is a `kMatmul` that no pass has added to.
bool is_plain_product(const Instruction& instruction);

/// The parts of a `kMatmul` or a `kCpuMatmul`.
struct Product {
  explicit Product(const Instruction& instruction);

  static bool is(const Instruction& instruction);

  /// Whether the device and the dtype are those of a `kCpuMatmul`.
  bool has_cpu_forms() const { return origin.device.is_cpu() && type.dtype == DType::Float32; }

  /// As a `kMatmul` if that can say it.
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
};

}  // namespace hetu
