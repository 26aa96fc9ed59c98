// A matrix product in the terms of cuBLAS, which is column-major.
#pragma once

#include "backend/backend.h"

namespace hetu::gpu_kernels {

/// D = op(A) op(B) + C, in batches. A row-major product is the column-major product of its operands in reverse.
struct GemmArguments {
  struct Matrix {
    size_t argument = 0;
    bool transposed = false;
    int64_t rows = 0;  ///< As it is stored, before any transposition.
    int64_t columns = 0;
    int64_t leading = 0;
    int64_t batch_stride = 0;
    uint32_t alignment = 0;  ///< In bytes, of every column of every matrix.
  };

  enum class Addend : uint8_t {
    None,
    Bias,    ///< One packed vector, added to each column of D.
    Matrix,  ///< It lies as D does, and may be D.
    Copied,  ///< It has to be copied to D first.
  };

  /// Takes a `kMatmul` whose first two inputs have the layout `EvenMatrices`.
  explicit GemmArguments(const KernelSpec& spec);

  Matrix a;
  Matrix b;
  Matrix d;
  int64_t inner = 0;
  int64_t batch = 1;   ///< Of one call, which some of cuBLAS's kernels limit to 65,535.
  int64_t rounds = 1;  ///< The calls, each for the next `batch` matrices.
  Addend addend = Addend::None;
  uint32_t addend_alignment = 0;
  bool relu = false;
};

}  // namespace hetu::gpu_kernels
