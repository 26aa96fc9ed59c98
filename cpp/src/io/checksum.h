#pragma once

#include <bit>
#include <cstdint>
#include <cstring>

namespace hetu {

/// Notices damage. Each step is invertible, so no change to a single word goes unnoticed. Bytes may be added in
/// portions, if all but the last are multiples of 8.
struct Checksum {
  Checksum& add(const void* data, size_t bytes) {
    uint64_t sum = value;
    const auto absorb = [&](uint64_t word) { sum = std::rotl((sum ^ word) * 0x9E3779B97F4A7C15U, 29); };
    const auto* next = static_cast<const char*>(data);
    for (; bytes >= 8; next += 8, bytes -= 8) {
      uint64_t word = 0;
      std::memcpy(&word, next, 8);
      absorb(word);
    }
    for (; bytes > 0; --bytes) absorb(static_cast<unsigned char>(*next++));
    value = sum;
    return *this;
  }

  uint64_t value = 1;
};

}  // namespace hetu
