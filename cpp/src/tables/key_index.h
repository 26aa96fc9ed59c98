#pragma once

#include <cstdint>
#include <span>

#include "core/mix.h"
#include "tables/growing_memory.h"

namespace hetu {

/// Numbers 64-bit keys from 0 without gaps, in 21 to 28 bytes for each.
///
/// A library's hash map stores its entries in the buckets, which takes twice that, and cannot prefetch a batch. Here a
/// bucket has 32 bits: the key's number, and as many bits of its hash as are left.
class KeyIndex {
 public:
  struct Entry {
    int64_t key;
    uint32_t step;   ///< The last that read it in training.
    uint32_t count;  ///< Its occurrences in training.
  };

  static constexpr int64_t kAbsent = -1;
  static constexpr int64_t kBytesPerKey = 24;

  int64_t size() const { return size_; }
  std::span<Entry> entries() const { return {static_cast<Entry*>(entries_.address()), static_cast<size_t>(size_)}; }
  Entry& operator[](int64_t number) const { return static_cast<Entry*>(entries_.address())[number]; }

  int64_t find(int64_t key) const;
  /// The number of each key. Their cache misses overlap.
  void find(std::span<const int64_t> keys, int64_t* numbers) const;

  /// Makes room for `count` keys in all, and frees what is far more than that.
  void reserve(int64_t count);
  /// Returns the memory of the entries from this unused number on.
  void release_from(int64_t number) const;
  /// The key must be absent, and have room. It gets the next number.
  int64_t add(const Entry& entry);
  /// The last key takes this one's number.
  void remove(int64_t number);

 private:
  uint32_t* buckets() const { return static_cast<uint32_t*>(buckets_.address()); }
  uint64_t home_of(uint64_t hash) const { return (hash >> 32) * bucket_count_ >> 32; }
  uint64_t after(uint64_t place) const { return place + 1 == bucket_count_ ? 0 : place + 1; }
  uint32_t tag_of(uint64_t hash) const { return static_cast<uint32_t>(hash) & ~number_mask_; }
  int64_t number_in(uint32_t bucket) const { return int64_t{bucket & number_mask_} - 1; }
  uint64_t hash_at(int64_t number) const { return mix(static_cast<uint64_t>((*this)[number].key)); }

  /// The first bucket from `place` on that is empty or has the tag.
  uint64_t probe(uint64_t place, uint32_t tag) const;
  uint64_t place_of(int64_t number) const;
  void link(int64_t number);

  GrowingMemory entries_;
  GrowingMemory buckets_;
  int64_t size_ = 0;
  uint64_t bucket_count_ = 0;
  uint32_t number_mask_ = 0;
};

}  // namespace hetu
