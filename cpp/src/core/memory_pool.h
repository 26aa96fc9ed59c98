#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <mutex>
#include <unordered_map>
#include <vector>

namespace hetu {

inline constexpr size_t kAlignment = 64;

/// Of every buffer on a device other than the CPU.
inline constexpr size_t kDeviceAlignment = 256;

constexpr size_t aligned(size_t bytes, size_t alignment = kAlignment) {
  return (bytes + alignment - 1) / alignment * alignment;
}

/// Keeps freed blocks for reuse, by size class. A block must be idle on every stream when it is dropped, and the
/// pool must outlive its blocks.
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

  /// Frees the cache and tries again before it throws.
  std::shared_ptr<void> allocate(size_t bytes);

  void release_cache();
  size_t cached_bytes();

  /// Held across `fork`, so that the child inherits consistent lists.
  std::mutex& mutex() { return mutex_; }

 private:
  void* take_cached(size_t size);
  void give_back(void* block, size_t size) noexcept;

  Source source_;
  size_t cache_limit_;
  std::mutex mutex_;
  std::unordered_map<size_t, std::vector<void*>> free_blocks_;
  size_t cached_bytes_ = 0;
};

MemoryPool& host_memory();

}  // namespace hetu
