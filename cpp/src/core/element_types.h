// The elements that C++ has no type for, and conversions between all elements. Generated CUDA kernels contain this
// file's text, so it uses nothing of the standard library but the names of integers.
#pragma once

#include <cstdint>

namespace hetu {

constexpr uint32_t float_bits(float value) { return __builtin_bit_cast(uint32_t, value); }
constexpr float float_of(uint32_t bits) { return __builtin_bit_cast(float, bits); }

/// The float nearest to `value` whose last bit is set, unless one equals it. Rounding that to fewer bits gives what
/// rounding `value` itself would.
constexpr float rounded_to_odd(double value) {
  const auto nearest = static_cast<float>(value);
  const uint32_t bits = float_bits(nearest);
  const bool is_finite = (bits & 0x7f800000U) != 0x7f800000U;
  if (nearest == value || !is_finite || (bits & 1U) != 0) return nearest;
  const bool fell_short = (bits >> 31) == 0 ? nearest < value : nearest > value;
  return float_of(fell_short ? bits + 1 : bits - 1);
}

struct Float16 {
  uint16_t bits;

  static constexpr Float16 from(float value) {
    const uint32_t wide = float_bits(value);
    const uint32_t size = wide & 0x7fffffffU;
    const float magnitude = float_of(size);
    uint32_t half = 0x7e00U;  // NaN, for which no comparison holds
    // Adding 0.5 leaves a denormal's bits, rounded, at the end of the float.
    if (magnitude < 0x1p-14F) half = float_bits(magnitude + 0.5F) & 0x7ffU;
    else if (magnitude < 65520.0F) half = (size - (112U << 23) + 0xfffU + ((size >> 13) & 1U)) >> 13;
    else if (magnitude >= 65520.0F) half = 0x7c00U;
    return {static_cast<uint16_t>(((wide >> 16) & 0x8000U) | half)};
  }

  constexpr float widened() const {
    const uint32_t size = bits & 0x7fffU;
    const float value = size < 0x400U ? static_cast<float>(size) * 0x1p-24F
                                      : float_of((size << 13) + ((size >= 0x7c00U ? 224U : 112U) << 23));
    return (bits & 0x8000U) != 0 ? -value : value;
  }
};

struct BFloat16 {
  uint16_t bits;

  static constexpr BFloat16 from(float value) {
    const uint32_t wide = float_bits(value);
    if ((wide & 0x7fffffffU) > 0x7f800000U) return {static_cast<uint16_t>((wide >> 16) | 0x40U)};
    return {static_cast<uint16_t>((wide + 0x7fffU + ((wide >> 16) & 1U)) >> 16)};
  }

  constexpr float widened() const { return float_of(static_cast<uint32_t>(bits) << 16); }
};

/// Foreign memory may hold any byte where a bool should be.
struct Bool {
  uint8_t byte;

  constexpr int widened() const { return byte != 0 ? 1 : 0; }
};

template <class A, class B>
inline constexpr bool kSameType = false;
template <class T>
inline constexpr bool kSameType<T, T> = true;

template <class T>
inline constexpr bool kIsReal = kSameType<T, float> || kSameType<T, double>;

template <class T>
struct IntegerRange {
  static constexpr bool kSigned = static_cast<T>(-1) < T{1};
  static constexpr T kHighest = static_cast<T>(~uint64_t{0} >> (64 - 8 * sizeof(T) + (kSigned ? 1 : 0)));
  static constexpr T kLowest = static_cast<T>(~kHighest);
};

/// Floats round to nearest even. On their way to integers they truncate, and NaN becomes the lowest.
/// Integers saturate, so that an id that does not fit stays out of range. Those of 64 bits keep their bits instead.
template <class To, class From>
constexpr To convert(From value) {
  if constexpr (kSameType<To, From>) {
    return value;
  } else if constexpr (__is_class(From)) {
    return convert<To>(value.widened());
  } else if constexpr (kSameType<To, Bool>) {
    return {static_cast<uint8_t>(value != 0)};
  } else if constexpr (__is_class(To) && kSameType<From, float>) {
    return To::from(value);
  } else if constexpr (__is_class(To)) {
    return To::from(rounded_to_odd(static_cast<double>(value)));
  } else if constexpr (kIsReal<To> || (sizeof(To) == 8 && !kIsReal<From>)) {
    return static_cast<To>(value);
  } else if constexpr (kIsReal<From>) {
    using Range = IntegerRange<To>;
    if (!(value > static_cast<From>(Range::kLowest))) return Range::kLowest;
    return value >= static_cast<From>(Range::kHighest) ? Range::kHighest : static_cast<To>(value);
  } else {
    using Range = IntegerRange<To>;
    if (value > 0)
      return static_cast<uint64_t>(value) > uint64_t{Range::kHighest} ? Range::kHighest : static_cast<To>(value);
    return static_cast<int64_t>(value) < int64_t{Range::kLowest} ? Range::kLowest : static_cast<To>(value);
  }
}

}  // namespace hetu
