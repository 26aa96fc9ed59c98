#pragma once

#include <cstdint>

namespace hetu {

/// The bijection with which SplitMix64 scrambles its state. Saved tables depend on it: it must never change.
constexpr uint64_t mix(uint64_t bits) {
  bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9U;
  bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EBU;
  return bits ^ (bits >> 31);
}

/// What that generator adds to its state for each output.
inline constexpr uint64_t kMixIncrement = 0x9E3779B97F4A7C15U;

}  // namespace hetu
