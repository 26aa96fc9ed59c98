// Floats in memory whose width is known only when a kernel is prepared.
#pragma once

#include <cstdint>

namespace hetu::simd {

enum class FloatFormat : uint8_t { Float32, BFloat16, Float16 };

struct StoredFloats {
  void* data;
  FloatFormat format;
};

}  // namespace hetu::simd
