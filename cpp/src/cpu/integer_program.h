#pragma once

#include <functional>

#include "backend/program.h"
#include "cpu/simd/integer_routines.h"
#include "cpu/simd/routines.h"

namespace hetu::cpu_kernels {

/// What `TileProgram` is for floats. It runs one operation at a time over a strip of a row, and writes the outputs
/// last.
class IntegerProgram {
 public:
  IntegerProgram(Program program, const std::function<bool(size_t, size_t)>& /*overlaps*/)
      : program_(std::move(program)) {}

  static int64_t block() { return 8; }
  int64_t scratch_bytes() const;

  class Frame {
   public:
    Frame(const IntegerProgram& program, void* scratch);

    void bind(size_t argument, int64_t* data, int64_t row_stride);
    void bind_uniform(size_t input, int64_t value);
    void run(simd::Rows rows);

    int64_t fault = 0;  ///< The detail of the first, as `kCheckedFused` has it.

   private:
    friend IntegerProgram;

    struct Operand {
      int64_t* data;
      int64_t row_stride;
      bool is_strip;
    };

    void run_strip(int64_t row, int64_t first, int64_t count);

    const Program& program_;
    const simd::IntegerRoutines& routines_;
    int64_t* strips_;    // one for each value
    Operand* operands_;  // the values, and then the outputs
  };

 private:
  Program program_;
  const simd::IntegerRoutines& routines_ = simd::integer_routines();
};

}  // namespace hetu::cpu_kernels
