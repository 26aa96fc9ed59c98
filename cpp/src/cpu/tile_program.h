#pragma once

#include <functional>
#include <optional>

#include "backend/program.h"
#include "cpu/simd/program_routines.h"

namespace hetu::cpu_kernels {

/// An elementwise program, translated to run on rows in memory. Its arguments are its inputs, then its outputs.
template <class T>
class TileProgram {
 public:
  /// `overlaps(input, output)` says whether the two may be the same memory.
  TileProgram(const Program& program, const std::function<bool(size_t, size_t)>& overlaps);

  /// Rows are fastest if their width is a multiple of this, or much larger.
  int64_t block() const { return routines_.block; }

  /// What each thread's `Frame` needs, aligned as a buffer is.
  int64_t scratch_bytes() const;

  /// One thread's state. Every argument must be bound before it runs.
  class Frame {
   public:
    Frame(const TileProgram& program, void* scratch);

    /// The argument is contiguous rows, `row_stride` apart. Running moves it on past them.
    void bind(size_t argument, const T* data, int64_t row_stride = 0);

    /// The input is one number everywhere.
    void bind_uniform(size_t input, T value);

    void run(simd::Rows rows);

   private:
    int64_t find_streams(simd::Rows rows);
    void run_rest(int64_t first, int64_t count);

    const TileProgram& program_;
    T* blocks_;  // one for each operand
    simd::Operand<T>* operands_;
    int64_t* row_strides_;
    simd::Prefetch* streams_;
  };

 private:
  /// The same as a `Code`, for the elements past the last whole block.
  struct Step {
    std::optional<Elementwise> function;  ///< None for a copy.
    std::array<int32_t, 3> inputs;
    int32_t result;
  };

  class Translation;

  const simd::ProgramRoutines<T>& routines_;
  const simd::Routines<T>& loops_;
  int32_t arguments_;
  int32_t operand_count_ = 0;  // the arguments, the constants, and then temporaries
  std::vector<Scalar> constants_;
  std::vector<simd::Code> code_;
  std::vector<Step> steps_;
};

}  // namespace hetu::cpu_kernels
