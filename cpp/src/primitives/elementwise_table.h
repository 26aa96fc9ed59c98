// Every elementwise primitive: its name, its count of inputs, its formula, and its gradient for each input.
//
// A formula is an expression in the inputs a, b and c that is valid for scalars and SIMD vectors alike. It may use
// `constant`, `choose` (a ternary), and the functions that `cpu/simd/vector_math.h` has. A gradient is an expression
// in typed values: those inputs, the output z and the output's gradient g.
#pragma once

#include <cstdint>

// clang-format off
#define HETU_ELEMENTWISE_TABLE(ROW)                                                                                   \
  ROW(Neg,     1, -a,                                  -g)                                                            \
  ROW(Add,     2, a + b,                               g, g)                                                          \
  ROW(Sub,     2, a - b,                               g, -g)                                                         \
  ROW(Mul,     2, a * b,                               g * b, g * a)                                                  \
  ROW(Div,     2, a / b,                               g / b, -(g * z) / b)                                           \
  ROW(Sqrt,    1, sqrt(a),                             g / (z * 2))                                                   \
  ROW(Rsqrt,   1, constant(1) / sqrt(a),               g * (z / a) * -0.5)                                            \
  ROW(Log,     1, log(a),                              g / a)                                                         \
  ROW(Sigmoid, 1, sigmoid(a),                          g * z * (1 - z))                                               \
  ROW(Tanh,    1, tanh(a),                             g * (1 - z * z))                                               \
  ROW(Relu,    1, choose(a < constant(0), constant(0), a),  gate(z, g))                                               \
  /* b where a is positive */                                                                                         \
  ROW(Gate,    2, choose(a > constant(0), b, constant(0)),  Value{}, gate(a, g))                                      \
  ROW(Less,    2, choose(a < b, constant(1), constant(0)),  Value{})                                                  \
  ROW(Select,  3, choose(a != constant(0), b, c),                                                                     \
      Value{}, select(a, g, fill_like(g, 0)), select(a, fill_like(g, 0), g))                                          \
  ROW(Maximum, 2, choose(a < b, b, choose(b != b, b, a)),                                                             \
      share_of_extreme(less(a, b), a, b, g), share_of_extreme(less(b, a), a, b, g))                                   \
  ROW(Exp,     1, exp(a),                              g * z)                                                         \
  ROW(Sin,     1, sin(a),                              g * cos(a))                                                    \
  ROW(Cos,     1, cos(a),                              -(g * sin(a)))                                                 \
  ROW(Erf,     1, erf(a),                              g * exp(-(a * a)) * 1.1283791670955126)                        \
  ROW(Abs,     1, abs(a),                              gate(a, g) - gate(-a, g))                                      \
  ROW(Floor,   1, floor(a),                            Value{})                                                       \
  /* to the nearest integer, and a tie to the even one */                                                             \
  ROW(Round,   1, rint(a),                             Value{})                                                       \
  ROW(Equal,   2, choose(a == b, constant(1), constant(0)), Value{})                                                  \
  ROW(LessEqual, 2, choose(a <= b, constant(1), constant(0)), Value{})                                                \
  ROW(Minimum, 2, choose(b < a, b, choose(b != b, b, a)),                                                             \
      share_of_extreme(less(b, a), a, b, g), share_of_extreme(less(a, b), a, b, g))                                   \
  /* the largest power of two up to the magnitude of a, if that is normal */                                          \
  ROW(Binade,  1, binade(a),                           Value{})                                                       \
  /* a, or zero where its magnitude is below b */                                                                     \
  ROW(Flush,   2, choose(abs(a) < b, constant(0), a),  select(less(abs(a), b), fill_like(g, 0), g))                   \
  /* the remainder with the sign of a */                                                                              \
  ROW(Fmod,    2, fmod(a, b),                          g, -(g * round((a - z) / b)))                                  \
  ROW(Pow,     2, pow(a, b),                                                                                          \
      select(b, g * b * pow(a, b - 1), fill_like(g, 0)),                                                              \
      select(abs(a) + less(b, fill_like(b, 0)), g * z * log(a), fill_like(g, 0)))                                     \
  /* binary cross-entropy of the probability a, with log 0 as -100, or of the logit a, for the label b */             \
  ROW(Bce,     2, b * choose(a == constant(0), constant(100), -log(a)) +                                              \
                  (constant(1) - b) * choose(a == constant(1), constant(100), -log1p(-a)),                            \
      g * (a - b) / maximum(a * (1 - a), fill_like(a, 1e-12)))                                                        \
  ROW(BceLogit, 2,                                                                                                    \
      log1p(exp(-abs(a))) + choose(a > constant(0), choose(b == constant(1), constant(0), a * (constant(1) - b)),     \
                                   choose(b == constant(0), constant(0), -a * b)),                                    \
      g * (sigmoid(a) - b))

// What int64 has: the name, whether it can fault, and a formula of scalars over the functions of integer_math.h.
#define HETU_INTEGER_ONLY_TABLE(ROW)                  \
  ROW(FloorDiv,   true,  floor_divide(a, b, fault))   \
  ROW(Mod,        true,  modulo(a, b, fault))         \
  ROW(ShiftLeft,  true,  shift_left(a, b, fault))     \
  ROW(ShiftRight, true,  shift_right(a, b, fault))    \
  ROW(And,        false, (a & b))                     \
  ROW(Or,         false, a | b)                       \
  ROW(Xor,        false, a ^ b)

#define HETU_INTEGER_TABLE(ROW)                            \
  ROW(Neg,       true,  subtract(0, a, fault))             \
  ROW(Add,       true,  add(a, b, fault))                  \
  ROW(Sub,       true,  subtract(a, b, fault))             \
  ROW(Mul,       true,  multiply(a, b, fault))             \
  ROW(Div,       true,  divide(a, b, fault))               \
  ROW(Fmod,      true,  truncated_remainder(a, b, fault))  \
  ROW(Pow,       true,  power(a, b, fault))                \
  ROW(Abs,       true,  a < 0 ? subtract(0, a, fault) : a) \
  ROW(Relu,      false, a < 0 ? 0 : a)                     \
  ROW(Less,      false, a < b ? 1 : 0)                     \
  ROW(LessEqual, false, a <= b ? 1 : 0)                    \
  ROW(Equal,     false, a == b ? 1 : 0)                    \
  ROW(Select,    false, a != 0 ? b : c)                    \
  ROW(Maximum,   false, a < b ? b : a)                     \
  ROW(Minimum,   false, b < a ? b : a)                     \
  HETU_INTEGER_ONLY_TABLE(ROW)
// clang-format on

namespace hetu {

#define HETU_ENUMERATOR(name, ...) name,
enum class Elementwise : uint8_t { HETU_ELEMENTWISE_TABLE(HETU_ENUMERATOR) HETU_INTEGER_ONLY_TABLE(HETU_ENUMERATOR) };
#undef HETU_ENUMERATOR

/// Those that floats have come first.
inline constexpr int kFloatFunctions = static_cast<int>(Elementwise::FloorDiv);

}  // namespace hetu
