#include "cpu/kernels/indexing/radix_sort.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace hetu::cpu_kernels {
namespace {

int bits_of(uint64_t number) { return 64 - std::countl_zero(number); }

/// One pass, which orders entries by some of their bits.
struct Digit {
  template <class EntryAt>
  void count(Range range, uint32_t* own, const EntryAt entry_at) const {
    const Digit digit = *this;
    std::fill_n(own, values, 0);
#pragma GCC unroll 4
    for (int64_t i = range.begin; i < range.end; ++i) ++own[digit.of(entry_at(i))];
  }

  template <class EntryAt>
  void move(Range range, uint32_t* places, const EntryAt entry_at, uint64_t* to) const {
    const Digit digit = *this;
#pragma GCC unroll 4
    for (int64_t i = range.begin; i < range.end; ++i) {
      const uint64_t entry = entry_at(i);
      to[places[digit.of(entry)]++] = entry;
    }
  }

  /// Each part counts the digits of its share, learns from all counts where its entries go, and moves them.
  template <class EntryAt>
  void deal(int64_t entries, int parts, uint32_t* counts, const EntryAt& entry_at, uint64_t* to) const {
    parallel_parts(parts, [&](int part) { count(share_of(entries, part, parts), counts + part * values, entry_at); });
    uint32_t place = 0;
    for (int64_t value = 0; value < values; ++value) {
      for (int part = 0; part < parts; ++part) place += std::exchange(counts[part * values + value], place);
    }
    parallel_parts(parts,
                   [&](int part) { move(share_of(entries, part, parts), counts + part * values, entry_at, to); });
  }

  uint64_t of(uint64_t entry) const { return (entry >> shift) & static_cast<uint64_t>(values - 1); }

  int shift;
  int64_t values;
};

}  // namespace

RadixSort::RadixSort(int64_t count, int threads, WorkspaceLayout& layout, int copies)
    : parts_(parts_for(count, kGrain, threads)),
      digit_bits_(std::clamp(bits_of(static_cast<uint64_t>(count)) - 2, 4, 11)),
      entries_(layout.add<Entry>(count, 2 * copies)),
      counts_(layout.add<uint32_t>(int64_t{parts_} << digit_bits_, copies)) {
  require(count <= UINT32_MAX, ErrorKind::Shape, "cannot sort {} elements in one line: give fewer than 2^32", count);
}

std::span<const RadixSort::Entry> RadixSort::sort(const Launch& launch, std::span<const int64_t> keys,
                                                  simd::KeyBounds bounds, int copy, const int64_t* labels) const {
  Entry* sorted = entries_.in(launch, 2 * copy);
  Entry* spare = entries_.in(launch, 2 * copy + 1);
  const auto least = static_cast<uint64_t>(bounds.least);
  const auto distance = [=](size_t i) { return static_cast<uint64_t>(keys[i]) - least; };
  const auto pass = [&](const Digit& digit, const auto& entry_at) {
    digit.deal(std::ssize(keys), parts_, counts_.in(launch, copy), entry_at, spare);
    std::swap(sorted, spare);
  };

  // An entry has room for half a key, so wide keys take a second round for their high halves.
  const int key_bits = std::max(bits_of(static_cast<uint64_t>(bounds.most) - least), 1);
  for (int done = 0; done < key_bits; done += kPositionBits) {
    const int bits = std::min(key_bits - done, kPositionBits);
    const auto width = static_cast<int>(ceil_div(bits, ceil_div(bits, digit_bits_)));
    for (int bit = 0; bit < bits; bit += width) {
      const Digit digit{kPositionBits + bit, int64_t{1} << width};
      if (bit > 0) {
        pass(digit, [from = sorted](int64_t i) { return from[i]; });
      } else if (done == 0) {
        pass(digit, [=](int64_t i) {
          return distance(static_cast<size_t>(i)) << kPositionBits |
                 static_cast<uint32_t>(labels == nullptr ? i : labels[i]);
        });
      } else {
        pass(digit, [=, from = sorted](int64_t i) {
          return distance(position(from[i])) >> kPositionBits << kPositionBits | position(from[i]);
        });
      }
    }
  }
  return {sorted, keys.size()};
}

}  // namespace hetu::cpu_kernels
