// The stand-in for CUB's radix sort, which the plugin's source includes by this name.
#pragma once

#include <algorithm>
#include <numeric>

#include "streams.h"

namespace cub {

struct DeviceRadixSort {
  template <class Key, class Value, class Count>
  static cudaError_t SortPairs(void* workspace, size_t& bytes, const Key* keys, Key* sorted_keys, const Value* values,
                               Value* sorted_values, Count items, int begin_bit, int end_bit, cudaStream_t stream) {
    using namespace emulator;
    static_assert(std::is_unsigned_v<Key>, "only unsigned keys may be sorted by some of their bits");
    constexpr int kBits = 8 * sizeof(Key);
    const Call call("cub::DeviceRadixSort::SortPairs");
    const auto count = static_cast<size_t>(items);
    const size_t needed = 1 + count * (sizeof(Key) + sizeof(Value));
    if (workspace == nullptr) {
      bytes = needed;
      return cudaSuccess;
    }
    if (bytes < needed) return cudaErrorInvalidValue;
    expect(0 <= begin_bit && begin_bit < end_bit && end_bit <= kBits, "the bits are not within a key");
    const Access scratch = operand("the workspace", workspace, bytes, 1, true);
    const std::vector accesses{operand("the keys", keys, count * sizeof(Key), alignof(Key)),
                               operand("the sorted keys", sorted_keys, count * sizeof(Key), alignof(Key), true),
                               operand("the values", values, count * sizeof(Value), alignof(Value)),
                               operand("the sorted values", sorted_values, count * sizeof(Value), alignof(Value), true),
                               scratch};
    expect_apart(accesses);
    return enqueue(stream, accesses, [=] {
      scribble(scratch);
      std::vector<size_t> order(count);
      std::iota(order.begin(), order.end(), 0);
      std::ranges::stable_sort(order, {},
                               [&](size_t i) { return keys[i] << (kBits - end_bit) >> (kBits - end_bit + begin_bit); });
      for (size_t i = 0; i < count; ++i) {
        sorted_keys[i] = keys[order[i]];
        sorted_values[i] = values[order[i]];
      }
    });
  }
};

}  // namespace cub
