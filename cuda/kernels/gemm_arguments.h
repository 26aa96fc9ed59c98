// A matrix product in the terms of cuBLAS, which is column-major.
#pragma once

#include "backend/backend.h"

namespace hetu::gpu_kernels {

enum class Activation : uint8_t { None, Relu, Gelu, GeluGradient };

/// D = activation(op(A) op(B) + C), in batches. A row-major product is the column-major product of its operands in
/// reverse.
struct GemmArguments {
  struct Matrix {
    size_t argument = 0;
    DType dtype = DType::Float32;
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
    Matrix,  ///< It is `c`, and may be D.
    Copied,  ///< It has to be copied to D first.
  };

  /// The factor whose sums along the inner axis are a second output.
  enum class Sums : uint8_t { None, OfA, OfB };

  /// Of two `EvenMatrices`, which are the first arguments of a launch, into `output`, which is its third.
  GemmArguments(const View& left, const View& right, const View& output);

  /// Takes a `kMatmul` whose first two inputs have the layout `EvenMatrices`.
  explicit GemmArguments(const KernelSpec& spec);

  Matrix a;
  Matrix b;
  Matrix d;
  Matrix c;  ///< D, unless the addend is a matrix.
  int64_t inner = 0;
  int64_t batch = 1;   ///< Of one call, which some of cuBLAS's kernels limit to 65,535.
  int64_t rounds = 1;  ///< The calls, each for the next `batch` matrices.
  Addend addend = Addend::None;
  Sums sums = Sums::None;
  uint32_t vector_alignment = 0;  ///< Of the bias and of the sums.
  Activation activation = Activation::None;

  /// What a GELU is applied to: a second output, or for its gradient the last input. Its `leading` is 0 unless it lies
  /// as cuBLAS needs it to.
  std::optional<Matrix> auxiliary;
};

/// An activation as a launch of its own, in place.
class ActivationLaunch {
 public:
  /// `auxiliary` is as in `GemmArguments`, or null.
  ActivationLaunch(Activation activation, const View& result, const View* auxiliary);

  void run(Stream& stream, void* result, void* auxiliary) const;

 private:
  Activation activation_;
  DType dtype_;
  MergedAxes axes_;
};

}  // namespace hetu::gpu_kernels
