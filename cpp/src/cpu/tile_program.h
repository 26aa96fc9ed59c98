#pragma once

#include <functional>
#include <optional>
#include <span>

#include "backend/program.h"
#include "cpu/simd/program_routines.h"
#include "cpu/strided_copy.h"

namespace hetu::cpu_kernels {

/// An elementwise program, translated to run on rows in memory. Its arguments are its inputs, then its outputs.
template <class T>
class TileProgram {
 public:
  /// `overlaps(input, output)` says whether the two may be the same memory. `dtypes` has, for each argument, T's or
  /// one that it `converts`; without it, all are T's. `streams` says which outputs are stored past the cache.
  TileProgram(const Program& program, const std::function<bool(size_t, size_t)>& overlaps,
              std::span<const DType> dtypes = {}, const std::vector<bool>& streams = {});

  /// Whether an input or an output of `dtype` can be converted in registers.
  static bool converts(DType dtype, bool is_input);

  /// Rows are fastest if their width is a multiple of this, or much larger.
  static int64_t block();

  /// What each thread's `Frame` needs, aligned as a buffer is.
  int64_t scratch_bytes() const;

  /// One thread's state. Every argument must be bound before it runs.
  class Frame {
   public:
    Frame(const TileProgram& program, void* scratch);

    /// The argument is contiguous rows, `row_stride` apart. Running moves it on past them.
    void bind(size_t argument, const void* data, int64_t row_stride = 0);

    /// The input is one number everywhere.
    void bind_uniform(size_t input, T value);

    /// The input is one number in each row.
    void bind_column(size_t input, const T* numbers, int64_t row_stride);

    void run(simd::Rows rows);

    /// Must follow the last run, if an output streams.
    void finish() const;

   private:
    friend TileProgram;

    struct Motion {
      int64_t row_bytes;
      const char* column;  ///< The next row's number, if it has one for each.
    };

    void choose_prefetches(simd::Rows rows);
    void fill(size_t operand, const void* number);
    void run_rest(int64_t first, int64_t count);

    const TileProgram& program_;
    T* blocks_;  // one for each operand
    simd::Operand* operands_;
    Motion* motions_;
  };

 private:
  /// For the elements past the last whole block, the program is a list of loops.
  struct Step {
    std::optional<Elementwise> function;  ///< None for a copy.
    std::array<int32_t, 3> inputs;
    int32_t result;
    std::optional<BlockCopy> conversion;
  };

  class Translation;

  const simd::ProgramRoutines& routines_;
  const simd::Routines<T>& loops_;
  int32_t arguments_;
  int32_t operand_count_ = 0;   // the arguments, the constants, and then temporaries
  std::vector<int32_t> sizes_;  // of each argument's elements
  std::vector<bool> streams_;   // by argument
  bool is_long_ = false;        // whether computing a block takes about as long as fetching it
  std::vector<T> constants_;
  std::vector<simd::Code> code_;
  std::vector<Step> steps_;
};

}  // namespace hetu::cpu_kernels
