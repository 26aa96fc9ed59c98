// The HET cache, for programs that look up and update rows themselves. An Executor has its own: see `ServerOptions`.
#pragma once

#include "hetu/core/tensor.h"
#include "hetu/runtime/cache_statistics.h"
#include "hetu/runtime/distribution.h"

namespace hetu {

/// A worker's cache of up to `limit` rows of the versioned float32 table that the servers hold as `key`.
///
/// A row is read anew once the server's is more than `bound` updates ahead of it, and its own updates are pushed once
/// there are more than `bound` of them. Ids are host tensors of any dtype. The methods are safe on any thread.
class CacheSparseTable {
 public:
  /// All workers call it, and wait for one another.
  CacheSparseTable(int64_t limit, int64_t length, int64_t width, int64_t key, CachePolicy policy = CachePolicy::Lru,
                   int64_t bound = 100);
  CacheSparseTable(const CacheSparseTable&) = delete;
  CacheSparseTable& operator=(const CacheSparseTable&) = delete;

  /// Pushes what is pending, as finishing the worker does.
  ~CacheSparseTable();

  /// Adds a row of `deltas` to that of each of `push_ids`, and then reads a row of `out` for each of `pull_ids`.
  /// Either pair may be undefined. It is done after `wait`, or any other later call.
  void exchange(const Tensor& pull_ids, const Tensor& out, const Tensor& push_ids, const Tensor& deltas);
  void lookup(const Tensor& ids, const Tensor& out) { exchange(ids, out, {}, {}); }
  void update(const Tensor& ids, const Tensor& deltas) { exchange({}, {}, ids, deltas); }
  void wait();

  /// Returns once the servers have every pending update.
  void flush();

  /// While it is bypassed, every row is read from the servers and every update is pushed.
  void set_bypassed(bool bypassed);

  /// Sorted.
  std::vector<int64_t> cached_ids();

  /// It does not count as a use.
  std::optional<CachedRow> peek(int64_t id);

  /// While it records, each lookup and each update adds an entry to `calls`.
  void set_recording(bool recording);
  std::vector<CacheCall> calls();

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace hetu
