// The interpreter of elementwise programs: a machine whose accumulator is a block of vectors that stay in registers.
#pragma once

#include "cpu/simd/routines.h"

namespace hetu::simd {

/// Element `i` of the current row is `data[i & mask]`: with a mask of 0, `data` is one block that every block uses.
struct Operand {
  char* data;
  int64_t mask;
  int32_t size;   ///< Of an element.
  bool uniform;   ///< Whether all its elements are one number.
  int64_t ahead;  ///< How many bytes ahead to prefetch it, if any.
};

/// Optionally loads the accumulator, applies a function to it, and optionally stores it. Numbers name operands.
struct Code {
  static constexpr int32_t kNone = -1;

  using Handler = void (*)();

  Handler handler = nullptr;
  int32_t load = kNone;
  int32_t others[2] = {kNone, kNone};  ///< The function's other inputs, in order.
  int32_t store = kNone;
  int32_t prefetch = kNone;
};

/// Where a function's inputs are. Every function has the first form, and some the others.
enum class Form : uint8_t {
  First,            ///< The accumulator, then the others.
  Second,           ///< The other, then the accumulator.
  Twice,            ///< The accumulator for both.
  FirstByProduct,   ///< The accumulator, then the product of the others. That is rounded, as if it had been stored.
  SecondByProduct,  ///< Those two the other way round.
};

/// The types that a program of floats converts in its registers.
enum class Narrow : uint8_t { BFloat16, Float16, Bool, UInt8 };

struct ProgramRoutines {
  int64_t block;  ///< The elements in the accumulator.

  /// Null if the function lacks that form.
  Code::Handler (*handler)(Elementwise function, Form form);

  /// These load the accumulator from the first of `others`, and store it there. Null for what they cannot convert.
  Code::Handler (*widen)(Narrow type);
  Code::Handler (*narrow)(Narrow type);

  Code::Handler copy;    ///< Leaves the accumulator as it is.
  Code::Handler stream;  ///< Stores it past the cache, at the first of `others`.
  Code::Handler stop;    ///< Ends a program.

  /// Runs a program on each block of `count` elements, which fill whole blocks.
  void (*run)(const Code* code, const Operand* operands, int64_t count);
};

HETU_SIMD_TABLE(ProgramRoutines, float_program_routines)
HETU_SIMD_TABLE(ProgramRoutines, double_program_routines)

}  // namespace hetu::simd
