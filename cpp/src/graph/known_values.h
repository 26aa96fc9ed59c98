// Works out, without a run, the small tensors that follow from constants and sizes alone.
#pragma once

#include "graph/typed_graph.h"

namespace hetu {

/// A list of sizes, or of pads, is no longer than this.
inline constexpr int64_t kMostKnownSizes = 2 * int64_t{kMaxRank};

struct KnownValue {
  Numbers numbers;  ///< In row-major order, with NaN for what is not known.
  Value obstacle;   ///< One of the values that it depends on and that cannot be worked out.

  bool complete() const;
};

/// `x` must have a known shape. `feeds` has, by slot, what is known of some feeds' elements.
KnownValue known_value(Value x, std::span<const Numbers* const> feeds = {});

}  // namespace hetu
