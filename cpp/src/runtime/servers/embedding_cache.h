// The protocol of the HET cache. It sends nothing itself: its pushes and pulls travel in its owner's exchanges.
#pragma once

#include <chrono>
#include <unordered_map>

#include "backend/server_client.h"
#include "hetu/runtime/cache_statistics.h"
#include "runtime/servers/eviction_order.h"
#include "runtime/servers/row_sums.h"

namespace hetu {

/// Ids are int64, and rows are kept in float32. Between `begin_lookup` and `end_lookup` nothing else is called.
class EmbeddingCache {
 public:
  EmbeddingCache(int64_t key, size_t limit, size_t width, CachePolicy policy, int64_t bound);

  /// The pull that must be done before `end_lookup`, which writes a row of `out` for each id. A `fresh` lookup
  /// takes no copy that is behind the servers' at all.
  ServerPull begin_lookup(const Tensor& ids, const Tensor& out, bool fresh = false);
  void end_lookup();

  /// Adds `scale` times the terms to what is pending, and `local_factor` times that to the cached values. With a factor
  /// of 0 a value shows its own updates only once the server's version is far enough ahead.
  void update(const IdRows& terms, double scale, float local_factor);

  /// Makes all that is pending due.
  void flush();

  /// The push of the updates that are due: of rows past the bound, uncached or evicted.
  ServerPush take_due();
  /// That of flushed and evicted rows. Where rows may be absent, `take_due` leaves them out: their keys may have gone.
  ServerPush take_late();

  /// Forgets all rows, with what is pending.
  void clear();

  std::vector<int64_t> cached_ids() const;
  std::optional<CachedRow> peek(int64_t id) const;

  bool rows_may_be_absent = false;  ///< Then version 0 stands for a key that the servers have not admitted.
  bool bypassed = false;
  bool recording = false;
  std::vector<CacheCall> calls;

 private:
  using Clock = std::chrono::steady_clock;

  struct Row {
    int64_t id = 0;
    int64_t version = 0;
    int64_t updates = 0;
  };

  struct Lookup {
    DistinctIds ids;
    std::vector<size_t> numbers;  ///< Of each id that was asked for, in `ids`.
    std::vector<size_t> slots;
    Tensor rows;
    Tensor versions;
    Tensor out;
    Clock::time_point start;
  };

  static constexpr size_t kNone = SIZE_MAX;

  size_t slot_of(int64_t id) const;
  std::span<float> value_of(size_t slot) { return std::span(numbers_).subspan(2 * slot * width_, width_); }
  std::span<float> pending_of(size_t slot) { return std::span(numbers_).subspan((2 * slot + 1) * width_, width_); }
  void insert(int64_t id, std::span<const float> value, int64_t version);
  RowSums& held_back() { return rows_may_be_absent ? late_ : due_; }
  void make_due(size_t slot, RowSums& due);
  void drop_pending(size_t slot);
  ServerPush take(RowSums& sums) const;
  void record(CacheCall call, Clock::time_point start);

  int64_t key_;
  size_t limit_;
  size_t width_;
  int64_t bound_;
  float local_factor_ = 0;
  bool updated_ = false;  // since the last flush
  EvictionOrder order_;
  std::unordered_map<int64_t, size_t> slots_;
  std::vector<Row> rows_;
  std::vector<float> numbers_;  // for each slot its value, then what is pending
  RowSums batch_;
  RowSums due_;
  RowSums late_;
  Lookup lookup_;
};

}  // namespace hetu
