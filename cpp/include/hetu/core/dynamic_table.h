#pragma once

#include <cstdint>
#include <optional>

namespace hetu {

/// When a key of a dynamic table gets a row, and when it loses it: see docs/recommenders.md.
struct DynamicTableOptions {
  int64_t min_count = 1;           ///< How often training must meet a key before it gets a row.
  std::optional<int64_t> max_age;  ///< A key goes once so many steps have not read it.
  // Past either cap, the keys that were read least recently go.
  std::optional<int64_t> max_rows;
  std::optional<int64_t> max_bytes;  ///< Of the rows, their optimizer's state and their keys.
};

}  // namespace hetu
