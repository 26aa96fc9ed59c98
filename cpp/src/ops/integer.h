// What is computed on int64 itself, since no float holds every id or hash.
#pragma once

#include "graph/typed_graph.h"

namespace hetu {

enum class IntegerFunction : uint8_t { Compare, FloorDivide, Modulo };

/// (a, b) of one shape to `evaluate("function", a, b)`, all int64.
extern const Primitive kIntegerArithmetic;

/// The operands broadcast.
Value integer_arithmetic(IntegerFunction function, Value a, Value b);

/// A comparison gives the sign of a - b. The divisions are NumPy's: by zero they give zero, and on overflow they wrap.
constexpr int64_t evaluate(IntegerFunction function, int64_t a, int64_t b) {
  if (function == IntegerFunction::Compare) return static_cast<int64_t>(a > b) - static_cast<int64_t>(a < b);
  const bool wants_quotient = function == IntegerFunction::FloorDivide;
  if (b == 0) return 0;
  if (b == -1) return wants_quotient ? static_cast<int64_t>(0 - static_cast<uint64_t>(a)) : 0;
  const int64_t remainder = a % b;
  const bool rounded_up = remainder != 0 && (remainder < 0) != (b < 0);
  if (wants_quotient) return a / b - static_cast<int64_t>(rounded_up);
  return rounded_up ? remainder + b : remainder;
}

}  // namespace hetu
