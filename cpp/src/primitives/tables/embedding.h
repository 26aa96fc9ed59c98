// The primitives of bags, hashing and row-sparse updates.
#pragma once

#include "core/mix.h"
#include "graph/typed_graph.h"

namespace hetu {

/// (ids, offsets, count of padding at the end of the ids) to (ids, the bag of each, each bag's count of rows), all
/// int64. Padding becomes no row, and no row is in no bag. Records as a fault the first offset that is not in order.
extern const Primitive kAssignBags;

/// (ids, rows as [outer, inner, width], numbers) into states. For each distinct id it runs its instruction's program,
/// whose inputs are the sum of that id's rows, its row of each state, and the numbers. The outputs replace those rows.
/// On the CPU a state may have one element for each row, which the program sees all along the row. With "squares" it
/// has a last such input: the sum of the squares of its first.
///
/// This, `kScatterRows` and `kMergeRows` may have two more inputs, whose places the attributes "sources" and "weights"
/// give. The term for an id is then the row that its source names, times its weight.
extern const Primitive kUpdateRows;

/// Each int64 id to `hash_id` of it, with "seed" and "buckets".
extern const Primitive kHashIds;

/// Bytes to `hash_string` of each line along their last axis.
extern const Primitive kHashStrings;

/// (int64 keys, count of padding at their end) to the row of each in the dynamic table "table". That is -1 for the
/// padding, for the key "padding" if it is "padded", and for a key that has no row. The runtime replaces it before the
/// passes.
extern const Primitive kFindRows;

/// The ids and the offsets of one run of `kAssignBags`. Offsets may be bad, and no method then reads out of bounds.
struct BagOffsets {
  /// Where bag `bag` starts, or for `bags` where the last one ends.
  constexpr int64_t start(int64_t bag) const { return bag < given ? offsets[bag] : ids; }

  constexpr bool in_order(int64_t bag) const {
    const int64_t here = start(bag);
    return (bag == 0 ? here == 0 : here >= start(bag - 1)) && (bag == bags ? here == ids : here <= ids);
  }

  const int64_t* offsets;
  int64_t given;  ///< `bags`, or one more if the end is given too.
  int64_t bags;
  int64_t ids;  ///< Without the padding.
};

/// Output number `id` of the SplitMix64 generator, modulo `buckets`. Saved tables depend on it: it must never change.
constexpr int64_t hash_id(int64_t id, int64_t seed, int64_t buckets) {
  const uint64_t state = static_cast<uint64_t>(seed) + (static_cast<uint64_t>(id) + 1) * kMixIncrement;
  return static_cast<int64_t>(mix(state) % static_cast<uint64_t>(buckets));
}

/// Zeros at the end are no part of the string, and the empty one gives -1. It must never change either.
constexpr int64_t hash_string(const uint8_t* bytes, int64_t length) {
  uint64_t hash = 0;
  int64_t result = -1;
  for (int64_t first = 0; first < length; first += 8) {
    uint64_t word = 0;
    const int64_t count = length - first < 8 ? length - first : 8;
    for (int64_t i = 0; i < count; ++i) word |= uint64_t{bytes[first + i]} << (8 * i);
    hash = mix((hash ^ word) + kMixIncrement);
    if (word != 0) result = static_cast<int64_t>(hash);
  }
  return result;
}

}  // namespace hetu
