#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <mutex>
#include <unordered_map>
#include <vector>

namespace hetu {

class Event;
class Stream;

inline constexpr size_t kAlignment = 64;

/// Of every buffer on a device other than the CPU.
inline constexpr size_t kDeviceAlignment = 256;

constexpr size_t aligned(size_t bytes, size_t alignment = kAlignment) {
  return (bytes + alignment - 1) / alignment * alignment;
}

/// Keeps freed blocks for reuse, by size class and in stream order: one that is dropped while a stream still uses it
/// serves that stream at once, and others when the stream has passed that use. A full cache drops the sizes that have
/// gone unused for longest. The pool must outlive its blocks.
class MemoryPool {
 public:
  /// Where the memory comes from. `allocate` returns null on failure.
  struct Source {
    std::function<void*(size_t bytes)> allocate;
    std::function<void(void* block)> release;
  };

  MemoryPool(Source source, size_t cache_limit) : source_(std::move(source)), cache_limit_(cache_limit) {}
  MemoryPool(const MemoryPool&) = delete;
  MemoryPool& operator=(const MemoryPool&) = delete;
  ~MemoryPool() { release_cache(); }

  /// For use anywhere, or first by work that is queued on `stream`. Frees the cache and tries again before it throws.
  std::shared_ptr<void> allocate(size_t bytes, const Stream* stream = nullptr);

  /// Says that `stream` uses `block` until it reaches `done`. Memory that no pool made is ignored.
  static void note_use(const std::shared_ptr<void>& block, const Stream& stream, std::shared_ptr<Event> done);

  /// Waits for the blocks that streams still use.
  void release_cache();
  size_t cached_bytes();

  /// Held across `fork`, so that the child inherits consistent lists.
  std::mutex& mutex() { return mutex_; }

 private:
  struct Use {
    const Stream* stream;
    std::shared_ptr<Event> done;
  };

  /// A block's deleter.
  struct Lease {
    MemoryPool* pool;
    size_t size;
    std::vector<Use> uses;

    void operator()(void* block) noexcept { pool->give_back(block, std::move(*this)); }
  };

  struct SizeClass {
    std::vector<void*> blocks;
    uint64_t last_use = 0;
  };

  void* take_cached(size_t size);
  bool evict_other_than(size_t size);
  void* take_busy(Lease& lease, const Stream* stream);
  void give_back(void* block, Lease lease) noexcept;

  Source source_;
  size_t cache_limit_;
  std::mutex mutex_;
  std::unordered_map<size_t, SizeClass> free_blocks_;
  uint64_t clock_ = 0;
  size_t cached_bytes_ = 0;
  std::vector<std::pair<void*, Lease>> busy_blocks_;
};

MemoryPool& host_memory();

}  // namespace hetu
