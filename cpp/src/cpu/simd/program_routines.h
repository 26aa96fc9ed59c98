// The interpreter of elementwise programs: a machine whose accumulator is a block of vectors that stay in registers.
#pragma once

#include "cpu/simd/routines.h"

namespace hetu::simd {

/// Element `i` of the current row is `data[i & mask]`: with a mask of 0, `data` is one block that every block uses.
template <class T>
struct Operand {
  T* data;
  int64_t mask;
};

/// An operand to prefetch, this many elements ahead.
struct Prefetch {
  int64_t operand;
  int64_t ahead;
};

/// Optionally loads the accumulator, applies a function to it, and optionally stores it. Numbers name operands.
struct Code {
  static constexpr int32_t kNone = -1;

  using Handler = void (*)();

  Handler handler = nullptr;
  int32_t load = kNone;
  int32_t others[2] = {kNone, kNone};  ///< The function's other inputs, in order.
  int32_t store = kNone;
};

template <class T>
struct ProgramRoutines {
  int64_t block;  ///< The elements in the accumulator.

  /// For the accumulator as the function's first input, or as its second. The latter is null for most functions.
  Code::Handler (*handler)(Elementwise function, bool second);

  Code::Handler copy;  ///< Leaves the accumulator as it is.
  Code::Handler stop;  ///< Ends a program.

  /// Runs a program on each block of `count` elements, which fill whole blocks.
  void (*run)(const Code* code, const Operand<T>* operands, int64_t count, const Prefetch* streams,
              int64_t stream_count);
};

HETU_SIMD_TABLE(ProgramRoutines<float>, float_program_routines)

namespace baseline {
const ProgramRoutines<double>& double_program_routines();
}

}  // namespace hetu::simd
