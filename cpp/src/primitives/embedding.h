// The primitives of bags, hashing and row-sparse updates.
#pragma once

#include "graph/typed_graph.h"

namespace hetu {

/// (ids, offsets, count of padding at the end of the ids) to (ids, the bag of each, each bag's count of rows), all
/// int64. Padding becomes no row, and no row is in no bag. Records as a fault the first offset that is not in order.
extern const Primitive kAssignBags;

/// (ids, rows as [outer, inner, width], numbers) into states. For each distinct id it runs its instruction's program,
/// whose inputs are the sum of that id's rows, its row of each state, and the numbers. The outputs replace those rows.
///
/// This, `kScatterRows` and `kMergeRows` may have two more inputs, whose places the attributes "sources" and "weights"
/// give. The term for an id is then the row that its source names, times its weight.
extern const Primitive kUpdateRows;

/// Each int64 id to `hash_id` of it, with "seed" and "buckets".
extern const Primitive kHashIds;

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
  uint64_t bits = static_cast<uint64_t>(seed) + (static_cast<uint64_t>(id) + 1) * 0x9E3779B97F4A7C15U;
  bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9U;
  bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EBU;
  return static_cast<int64_t>((bits ^ (bits >> 31)) % static_cast<uint64_t>(buckets));
}

}  // namespace hetu
