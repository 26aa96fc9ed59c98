#pragma once

#include "cpu/kernels/kernels.h"

namespace hetu::cpu_kernels {

/// What the attributes of `kCheckIds` ask of an id. Kernels that check their own ids have those too.
struct IdCheck {
  explicit IdCheck(const Attributes& attributes)
      : limit(static_cast<uint64_t>(attributes.integer("rows"))),
        ignores(attributes.flag("ignores")),
        ignored(attributes.integer("ignored")) {}

  bool in_range(int64_t id) const { return static_cast<uint64_t>(id) < limit; }
  bool is_ignored(int64_t id) const { return ignores && id == ignored; }
  bool is_bad(int64_t id) const { return !in_range(id) && !is_ignored(id); }

  /// Whether each id names a row, as nearly always all do.
  bool all_are_rows(const int64_t* ids, int64_t count) const {
    // Neither an id in range nor its distance to the last row has a sign bit.
    const uint64_t last = limit - 1;
    uint64_t signs = 0;
#pragma omp simd reduction(| : signs)
    for (int64_t i = 0; i < count; ++i) signs |= static_cast<uint64_t>(ids[i]) | (last - static_cast<uint64_t>(ids[i]));
    return signs >> 63 == 0 && (!ignores || std::find(ids, ids + count, ignored) == ids + count);
  }

  /// One thread looks for the first bad id after all have finished, so that every run names the same.
  bool refuses(const Launch& launch, const int64_t* ids, int64_t count, int64_t stride = 1) const {
    for (int64_t i = 0; i < count; ++i) {
      if (!is_bad(ids[i * stride])) continue;
      record_fault(launch, ids[i * stride]);
      return true;
    }
    return false;
  }

  uint64_t limit;
  bool ignores;
  int64_t ignored;
};

}  // namespace hetu::cpu_kernels
