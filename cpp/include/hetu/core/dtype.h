#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <type_traits>

// Every dtype: its enumerator, the C++ type of its elements, its name in NumPy, its name in messages, its kind, its
// bytes, and the bits of the integers that it holds exactly. Files hold the number of a row, so a new one goes last.
// clang-format off
#define HETU_DTYPE_TABLE(ROW)                                  \
  ROW(Float32,  float,    "float32",  "f32",  Float,    4, 24) \
  ROW(Float64,  double,   "float64",  "f64",  Float,    8, 53) \
  ROW(Float16,  Float16,  "float16",  "f16",  Float,    2, 11) \
  ROW(BFloat16, BFloat16, "bfloat16", "bf16", BFloat,   2, 8)  \
  ROW(Int32,    int32_t,  "int32",    "i32",  Signed,   4, 31) \
  ROW(Int64,    int64_t,  "int64",    "i64",  Signed,   8, 63) \
  ROW(UInt8,    uint8_t,  "uint8",    "u8",   Unsigned, 1, 8)  \
  ROW(Bool,     Bool,     "bool",     "bool", Bool,     1, 1)  \
  ROW(Int8,     int8_t,   "int8",     "i8",   Signed,   1, 7)  \
  ROW(UInt64,   uint64_t, "uint64",   "u64",  Unsigned, 8, 64)
// clang-format on

namespace hetu {

#define HETU_ENUMERATOR(enumerator, ...) enumerator,
enum class DType : uint8_t { HETU_DTYPE_TABLE(HETU_ENUMERATOR) };
#undef HETU_ENUMERATOR

enum class DTypeKind : uint8_t { Float, BFloat, Signed, Unsigned, Bool };

struct DTypeInfo {
  DType dtype;
  const char* numpy_name;
  std::string_view name;
  DTypeKind kind;
  size_t bytes;
  int digits;
};

#define HETU_INFO(enumerator, element, numpy_name, name, kind, bytes, digits) \
  DTypeInfo{DType::enumerator, numpy_name, name, DTypeKind::kind, bytes, digits},
inline constexpr std::array kDTypes{HETU_DTYPE_TABLE(HETU_INFO)};
#undef HETU_INFO

constexpr const DTypeInfo& info_of(DType dtype) { return kDTypes[static_cast<size_t>(dtype)]; }
constexpr size_t size_of(DType dtype) { return info_of(dtype).bytes; }

/// The short name that messages use, such as "f32".
constexpr std::string_view name_of(DType dtype) { return info_of(dtype).name; }

constexpr bool is_floating(DType dtype) { return info_of(dtype).kind <= DTypeKind::BFloat; }
constexpr bool is_half(DType dtype) { return is_floating(dtype) && size_of(dtype) == 2; }

template <class T>
  requires std::is_arithmetic_v<T>
consteval DType dtype_of() {
  DTypeKind kind = std::is_signed_v<T> ? DTypeKind::Signed : DTypeKind::Unsigned;
  if (std::is_floating_point_v<T>) kind = DTypeKind::Float;
  if (std::is_same_v<T, bool>) kind = DTypeKind::Bool;
  size_t row = 0;
  while (kDTypes.at(row).kind != kind || kDTypes.at(row).bytes != sizeof(T)) ++row;
  return kDTypes[row].dtype;
}

}  // namespace hetu
