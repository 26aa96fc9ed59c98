#include "core/convert.h"

#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

namespace hetu {
namespace {

struct Float16 {
  uint16_t bits;

  static Float16 from(float value) {
    const auto sign = static_cast<uint16_t>((std::bit_cast<uint32_t>(value) >> 16) & 0x8000U);
    const float size = std::fabs(value);
    if (std::isnan(value)) return {static_cast<uint16_t>(sign | 0x7e00U)};
    if (size >= 65520.0F) return {static_cast<uint16_t>(sign | 0x7c00U)};
    if (size < 0x1p-14F) return {static_cast<uint16_t>(sign | static_cast<uint16_t>(std::nearbyint(size * 0x1p24F)))};
    const uint32_t rebased = std::bit_cast<uint32_t>(size) - (112U << 23);
    return {static_cast<uint16_t>(sign | ((rebased + 0xfffU + ((rebased >> 13) & 1U)) >> 13))};
  }

  float widened() const {
    const uint32_t size = bits & 0x7fffU;
    float value = 0;
    if (size < 0x400U) value = static_cast<float>(size) * 0x1p-24F;
    else value = std::bit_cast<float>((size << 13) + ((size >= 0x7c00U ? 224U : 112U) << 23));
    return (bits & 0x8000U) != 0 ? -value : value;
  }
};

struct BFloat16 {
  uint16_t bits;

  static BFloat16 from(float value) {
    const auto wide = std::bit_cast<uint32_t>(value);
    if (std::isnan(value)) return {static_cast<uint16_t>((wide >> 16) | 0x40U)};
    return {static_cast<uint16_t>((wide + 0x7fffU + ((wide >> 16) & 1U)) >> 16)};
  }

  float widened() const { return std::bit_cast<float>(static_cast<uint32_t>(bits) << 16); }
};

// Foreign memory may hold any byte where a bool should be.
struct Bool {
  uint8_t byte;

  static Bool from(double value) { return {static_cast<uint8_t>(value != 0)}; }
  int widened() const { return byte != 0 ? 1 : 0; }
};

template <class To, class From>
To convert(From value) {
  if constexpr (std::is_same_v<To, From>) {
    return value;
  } else if constexpr (std::is_class_v<From>) {
    return convert<To>(value.widened());
  } else if constexpr (std::is_same_v<To, Bool>) {
    return To::from(static_cast<double>(value));
  } else if constexpr (std::is_class_v<To>) {
    return To::from(static_cast<float>(value));
  } else if constexpr (std::is_integral_v<To> && std::is_floating_point_v<From>) {
    using Limits = std::numeric_limits<To>;
    if (!(value > static_cast<From>(Limits::lowest()))) return Limits::lowest();
    return value >= static_cast<From>(Limits::max()) ? Limits::max() : static_cast<To>(value);
  } else {
    return static_cast<To>(value);
  }
}

template <class To, class From>
void convert_run(void* to, int64_t to_stride, const void* from, int64_t from_stride, int64_t count) {
  auto* out = static_cast<To*>(to);
  const auto* in = static_cast<const From*>(from);
  if (std::is_same_v<To, From> && to_stride == 1 && from_stride == 1) {
    if (count > 0) std::memmove(to, from, static_cast<size_t>(count) * sizeof(To));
  } else if (to_stride == 1 && from_stride == 0 && count > 0) {
    const To value = convert<To>(*in);
#pragma omp simd
    for (int64_t i = 0; i < count; ++i) out[i] = value;
  } else {
    for (int64_t i = 0; i < count; ++i) out[i * to_stride] = convert<To>(in[i * from_stride]);
  }
}

template <class Visitor>
Converter with_element(DType dtype, Visitor visitor) {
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

}  // namespace

Converter converter(DType to, DType from) {
  return with_element(to, [from]<class To>(To) {
    return with_element(from, []<class From>(From) -> Converter { return convert_run<To, From>; });
  });
}

double rounded_to(DType dtype, double value) {
  alignas(8) char element[8];
  converter(dtype, DType::Float64)(element, 1, &value, 1, 1);
  converter(DType::Float64, dtype)(&value, 1, element, 1, 1);
  return value;
}

}  // namespace hetu
