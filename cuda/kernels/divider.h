// Division by a number that the host knows before the launch, as a multiplication and a shift (Granlund and Montgomery,
// 1994). A GPU has no instruction that divides integers. Generated kernels contain this file's text.
#pragma once

#include <cstdint>

namespace hetu::gpu_kernels {

/// For divisors and dividends below `kLimit`.
struct Divider {
  static constexpr int64_t kLimit = int64_t{1} << 31;

  uint32_t multiplier;
  uint32_t shift;

  static constexpr Divider by(int64_t divisor) {
    const auto d = static_cast<uint64_t>(divisor);
    uint32_t shift = 0;
    while ((uint64_t{1} << shift) < d) ++shift;
    return {static_cast<uint32_t>((((uint64_t{1} << shift) - d) << 32) / d + 1), shift};
  }

  constexpr uint32_t quotient(uint32_t dividend) const {
    return (static_cast<uint32_t>((uint64_t{dividend} * multiplier) >> 32) + dividend) >> shift;
  }
};

}  // namespace hetu::gpu_kernels
