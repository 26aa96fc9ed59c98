// What is computed on int64 itself, since no float holds every id or hash.
#pragma once

#include "graph/typed_graph.h"

namespace hetu {

/// Model files hold these numbers, so new functions go at the end.
enum class IntegerFunction : uint8_t {
  Compare,  ///< The sign of a - b.
  FloorDivide,
  Modulo,
  Divide,  ///< Towards zero.
  Remainder,
  Add,
  Subtract,
  Multiply,
  Power,
  Larger,
  Smaller,
  And,
  Or,
  Xor,
  ShiftLeft,
  ShiftRight,
  Position,  ///< The index a, which may count from the end of an axis of extent b, from its start.
};

/// (a, b) of one shape to `evaluate("function", a, b)`, all int64.
extern const Primitive kIntegerArithmetic;

/// The operands broadcast.
Value integer_arithmetic(IntegerFunction function, Value a, Value b);

/// As in NumPy, a division by zero gives zero.
constexpr int64_t divide(int64_t a, int64_t b, bool floored, bool wants_quotient) {
  if (b == 0) return 0;
  if (b == -1) return wants_quotient ? static_cast<int64_t>(0 - static_cast<uint64_t>(a)) : 0;
  const int64_t remainder = a % b;
  const bool rounded_up = floored && remainder != 0 && (remainder < 0) != (b < 0);
  if (wants_quotient) return a / b - static_cast<int64_t>(rounded_up);
  return rounded_up ? remainder + b : remainder;
}

/// Truncated, where the exponent is negative.
constexpr int64_t integer_power(int64_t base, int64_t exponent) {
  if (exponent < 0 && base != 1 && base != -1) return 0;
  uint64_t result = 1;
  auto square = static_cast<uint64_t>(base);
  for (auto bits = static_cast<uint64_t>(exponent); bits != 0; bits >>= 1, square *= square) {
    if ((bits & 1U) != 0) result *= square;
  }
  return static_cast<int64_t>(result);
}

/// On overflow all of them wrap.
constexpr int64_t evaluate(IntegerFunction function, int64_t a, int64_t b) {
  const auto x = static_cast<uint64_t>(a);
  const auto y = static_cast<uint64_t>(b);
  switch (function) {
    case IntegerFunction::Compare: return static_cast<int64_t>(a > b) - static_cast<int64_t>(a < b);
    case IntegerFunction::FloorDivide: return divide(a, b, true, true);
    case IntegerFunction::Modulo: return divide(a, b, true, false);
    case IntegerFunction::Divide: return divide(a, b, false, true);
    case IntegerFunction::Remainder: return divide(a, b, false, false);
    case IntegerFunction::Add: return static_cast<int64_t>(x + y);
    case IntegerFunction::Subtract: return static_cast<int64_t>(x - y);
    case IntegerFunction::Multiply: return static_cast<int64_t>(x * y);
    case IntegerFunction::Power: return integer_power(a, b);
    case IntegerFunction::Larger: return a < b ? b : a;
    case IntegerFunction::Smaller: return b < a ? b : a;
    case IntegerFunction::And: return a & b;
    case IntegerFunction::Or: return a | b;
    case IntegerFunction::Xor: return a ^ b;
    case IntegerFunction::ShiftLeft: return y < 64 ? static_cast<int64_t>(x << y) : 0;
    case IntegerFunction::ShiftRight: return a >> (y < 64 ? y : 63);
    case IntegerFunction::Position: break;
  }
  // One that is out of range stays as it is, for the error to name.
  return a < 0 && static_cast<int64_t>(x + y) >= 0 ? static_cast<int64_t>(x + y) : a;
}

}  // namespace hetu
