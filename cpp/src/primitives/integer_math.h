// The arithmetic of int64. Each function gives the wrapped result, and zero for a division by zero, and says in `fault`
// if that is not the true one. Generated CUDA kernels contain this file's text.
#pragma once

#include <cstdint>

namespace hetu::integer_math {

inline constexpr int kOverflow = 1;
inline constexpr int kDivisionByZero = 2;
inline constexpr int kFaultCodes = 4;

constexpr int64_t add(int64_t a, int64_t b, int& fault) {
  const auto sum = static_cast<int64_t>(static_cast<uint64_t>(a) + static_cast<uint64_t>(b));
  fault |= ((a ^ sum) & (b ^ sum)) < 0 ? kOverflow : 0;
  return sum;
}

constexpr int64_t subtract(int64_t a, int64_t b, int& fault) {
  const auto difference = static_cast<int64_t>(static_cast<uint64_t>(a) - static_cast<uint64_t>(b));
  fault |= ((a ^ b) & (a ^ difference)) < 0 ? kOverflow : 0;
  return difference;
}

constexpr int64_t multiply(int64_t a, int64_t b, int& fault) {
  const auto product = static_cast<int64_t>(static_cast<uint64_t>(a) * static_cast<uint64_t>(b));
  if (a == static_cast<int32_t>(a) && b == static_cast<int32_t>(b)) return product;
  // Wrapping moves it by a multiple of 2^64, and rounding by far less.
  const double error = static_cast<double>(a) * static_cast<double>(b) - static_cast<double>(product);
  fault |= error > 0x1p62 || error < -0x1p62 ? kOverflow : 0;
  return product;
}

/// Towards zero.
constexpr int64_t divide(int64_t a, int64_t b, int& fault) {
  fault |= b == 0 ? kDivisionByZero : 0;
  if (b == 0) return 0;
  return b == -1 ? subtract(0, a, fault) : a / b;
}

/// With the sign of `a`.
constexpr int64_t truncated_remainder(int64_t a, int64_t b, int& fault) {
  fault |= b == 0 ? kDivisionByZero : 0;
  return b == 0 || b == -1 ? 0 : a % b;
}

constexpr int64_t floor_divide(int64_t a, int64_t b, int& fault) {
  return divide(a, b, fault) - (truncated_remainder(a, b, fault) != 0 && (a ^ b) < 0 ? 1 : 0);
}

/// With the sign of `b`.
constexpr int64_t modulo(int64_t a, int64_t b, int& fault) {
  const int64_t remainder = truncated_remainder(a, b, fault);
  return remainder != 0 && (a ^ b) < 0 ? remainder + b : remainder;
}

/// Truncated, where the exponent is negative.
constexpr int64_t power(int64_t base, int64_t exponent, int& fault) {
  if (exponent < 0 && base != 1 && base != -1) return 0;
  int64_t result = 1;
  for (auto bits = static_cast<uint64_t>(exponent); bits != 0; bits >>= 1) {
    if ((bits & 1U) != 0) result = multiply(result, base, fault);
    if (bits > 1) base = multiply(base, base, fault);
  }
  return result;
}

constexpr int64_t shift_right(int64_t a, int64_t count, int& fault) {
  fault |= count < 0 ? kOverflow : 0;
  return a >> (static_cast<uint64_t>(count) < 64 ? count : 63);
}

constexpr int64_t shift_left(int64_t a, int64_t count, int& fault) {
  const int64_t result =
      static_cast<uint64_t>(count) < 64 ? static_cast<int64_t>(static_cast<uint64_t>(a) << count) : 0;
  const bool lost_bits = shift_right(result, count, fault) != a;
  fault |= lost_bits ? kOverflow : 0;
  return result;
}

}  // namespace hetu::integer_math
