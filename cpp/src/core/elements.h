// The C++ type of each dtype's elements, and conversions between them that also compile for a GPU.
#pragma once

#include <bit>
#include <limits>

#include "hetu/core/dtype.h"

namespace hetu {

/// The float nearest to `value` whose last bit is set, unless one equals it. Rounding that to fewer bits gives what
/// rounding `value` itself would.
constexpr float rounded_to_odd(double value) {
  const auto nearest = static_cast<float>(value);
  const auto bits = std::bit_cast<uint32_t>(nearest);
  const bool is_finite = (bits & 0x7f800000U) != 0x7f800000U;
  if (nearest == value || !is_finite || (bits & 1U) != 0) return nearest;
  const bool fell_short = (bits >> 31) == 0 ? nearest < value : nearest > value;
  return std::bit_cast<float>(fell_short ? bits + 1 : bits - 1);
}

struct Float16 {
  uint16_t bits;

  static constexpr Float16 from(double value) {
    const auto wide = std::bit_cast<uint32_t>(rounded_to_odd(value));
    const uint32_t size = wide & 0x7fffffffU;
    const auto magnitude = std::bit_cast<float>(size);
    uint32_t half = 0x7e00U;  // NaN, for which no comparison holds
    // Adding 0.5 leaves a denormal's bits, rounded, at the end of the float.
    if (magnitude < 0x1p-14F) half = std::bit_cast<uint32_t>(magnitude + 0.5F) & 0x7ffU;
    else if (magnitude < 65520.0F) half = (size - (112U << 23) + 0xfffU + ((size >> 13) & 1U)) >> 13;
    else if (magnitude >= 65520.0F) half = 0x7c00U;
    return {static_cast<uint16_t>(((wide >> 16) & 0x8000U) | half)};
  }

  constexpr float widened() const {
    const uint32_t size = bits & 0x7fffU;
    const float value = size < 0x400U ? static_cast<float>(size) * 0x1p-24F
                                      : std::bit_cast<float>((size << 13) + ((size >= 0x7c00U ? 224U : 112U) << 23));
    return (bits & 0x8000U) != 0 ? -value : value;
  }
};

struct BFloat16 {
  uint16_t bits;

  static constexpr BFloat16 from(double value) {
    const auto wide = std::bit_cast<uint32_t>(rounded_to_odd(value));
    if ((wide & 0x7fffffffU) > 0x7f800000U) return {static_cast<uint16_t>((wide >> 16) | 0x40U)};
    return {static_cast<uint16_t>((wide + 0x7fffU + ((wide >> 16) & 1U)) >> 16)};
  }

  constexpr float widened() const { return std::bit_cast<float>(static_cast<uint32_t>(bits) << 16); }
};

/// Foreign memory may hold any byte where a bool should be.
struct Bool {
  uint8_t byte;

  static constexpr Bool from(double value) { return {static_cast<uint8_t>(value != 0)}; }
  constexpr int widened() const { return byte != 0 ? 1 : 0; }
};

/// Floats round to nearest even. On their way to integers they truncate, and NaN becomes the lowest.
/// Integers saturate, so that an id that does not fit stays out of range.
template <class To, class From>
constexpr To convert(From value) {
  if constexpr (std::is_same_v<To, From>) {
    return value;
  } else if constexpr (std::is_class_v<From>) {
    return convert<To>(value.widened());
  } else if constexpr (std::is_class_v<To>) {
    return To::from(static_cast<double>(value));
  } else if constexpr (std::is_integral_v<To> && std::is_floating_point_v<From>) {
    using Limits = std::numeric_limits<To>;
    if (!(value > static_cast<From>(Limits::lowest()))) return Limits::lowest();
    return value >= static_cast<From>(Limits::max()) ? Limits::max() : static_cast<To>(value);
  } else if constexpr (std::is_integral_v<To> && sizeof(To) < sizeof(From)) {
    using Limits = std::numeric_limits<To>;
    if (value < Limits::lowest()) return Limits::lowest();
    return value > Limits::max() ? Limits::max() : static_cast<To>(value);
  } else {
    return static_cast<To>(value);
  }
}

/// Calls `visitor` with a zero element of `dtype`.
template <class Visitor>
constexpr auto with_element(DType dtype, const Visitor& visitor) {
  switch (dtype) {
    case DType::Float32: return visitor(float{});
    case DType::Float64: return visitor(double{});
    case DType::Float16: return visitor(Float16{});
    case DType::BFloat16: return visitor(BFloat16{});
    case DType::Int32: return visitor(int32_t{});
    case DType::Int64: return visitor(int64_t{});
    case DType::UInt8: return visitor(uint8_t{});
    case DType::Bool: break;
  }
  return visitor(Bool{});
}

}  // namespace hetu
