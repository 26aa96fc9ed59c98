// What a cache of embedding rows tells of itself.
#pragma once

#include <cstdint>
#include <vector>

namespace hetu {

/// One lookup or update.
struct CacheCall {
  bool is_pull = false;
  bool is_full = false;  ///< Whether the cache was, afterwards.
  int64_t ids = 0;       ///< With their repeats.
  int64_t distinct = 0;
  int64_t misses = 0;       ///< Distinct ids that were not cached.
  int64_t transferred = 0;  ///< Rows that travelled.
  double milliseconds = 0;
};

struct CachedRow {
  int64_t version = 0;
  int64_t updates = 0;  ///< Those that `pending` sums, and the server has yet to see.
  std::vector<float> value;
  std::vector<float> pending;
};

}  // namespace hetu
