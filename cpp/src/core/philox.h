// Philox 4x32-10 (Salmon et al., 2011): random numbers as a pure function of a key and a counter, so that a value
// does not depend on the device, the threads or the order in which it is computed.
#pragma once

#include <array>
#include <cstdint>

namespace hetu {

using PhiloxWords = std::array<uint32_t, 4>;

constexpr PhiloxWords philox(uint64_t key, PhiloxWords counter) {
  auto key0 = static_cast<uint32_t>(key);
  auto key1 = static_cast<uint32_t>(key >> 32);
#ifndef __CUDACC__
#pragma GCC unroll 10
#endif
  for (int round = 0; round < 10; ++round) {
    const uint64_t low = uint64_t{0xD2511F53} * counter[0];
    const uint64_t high = uint64_t{0xCD9E8D57} * counter[2];
    counter = {static_cast<uint32_t>(high >> 32) ^ counter[1] ^ key0, static_cast<uint32_t>(high),
               static_cast<uint32_t>(low >> 32) ^ counter[3] ^ key1, static_cast<uint32_t>(low)};
    key0 += 0x9E3779B9;
    key1 += 0xBB67AE85;
  }
  return counter;
}

enum class RandomUse : uint8_t { Initializer, Node, Shuffle };

/// The sequence that one user of randomness sees in one step. Element `i` is word `i % 4` of block `i / 4`.
class RandomSequence {
 public:
  /// `number` tells the users of one kind apart.
  constexpr RandomSequence(uint64_t seed, RandomUse use, uint64_t number, uint64_t step) : step_(step) {
    const PhiloxWords key = philox(seed, {low(number), high(number), static_cast<uint32_t>(use), 0});
    key_ = (uint64_t{key[1]} << 32) | key[0];
  }

  constexpr PhiloxWords block(uint64_t index) const {
    return philox(key_, {low(index), high(index), low(step_), high(step_)});
  }

  constexpr RandomSequence at_step(uint64_t step) const {
    RandomSequence other = *this;
    other.step_ = step;
    return other;
  }

  constexpr uint64_t key() const { return key_; }
  constexpr uint64_t step() const { return step_; }

 private:
  static constexpr uint32_t low(uint64_t value) { return static_cast<uint32_t>(value); }
  static constexpr uint32_t high(uint64_t value) { return static_cast<uint32_t>(value >> 32); }

  uint64_t key_ = 0;
  uint64_t step_;
};

/// In [0, 1).
constexpr float unit_interval(uint32_t word) { return static_cast<float>(word >> 8) * 0x1p-24F; }

}  // namespace hetu
