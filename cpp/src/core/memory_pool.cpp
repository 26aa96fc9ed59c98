#include "core/memory_pool.h"

#include <pthread.h>
#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <cstdlib>

#include "hetu/core/error.h"

namespace hetu {
namespace {

constexpr size_t kHugePage = size_t{2} << 20;
constexpr size_t kHostCacheLimit = size_t{256} << 20;

// Eight classes per power of two: near sizes share blocks, and at most an eighth is wasted.
size_t size_class(size_t bytes) {
  const size_t step = std::max(std::bit_floor(bytes) / 8, kAlignment);
  return (std::max<size_t>(bytes, 1) + step - 1) / step * step;
}

void* allocate_host(size_t bytes) {
  const bool large = bytes >= kHugePage;
  void* block = nullptr;
  if (posix_memalign(&block, large ? kHugePage : kAlignment, bytes) != 0) return nullptr;
#ifdef MADV_HUGEPAGE
  // Tables and arenas are read all over, and would otherwise miss the TLB at most rows.
  if (large) madvise(block, bytes, MADV_HUGEPAGE);
#endif
  return block;
}

}  // namespace

std::shared_ptr<void> MemoryPool::allocate(size_t bytes) {
  // What is too large to be cached has no use for a class.
  const size_t size = bytes > cache_limit_ ? aligned(bytes) : size_class(bytes);
  void* block = take_cached(size);
  if (block == nullptr) block = source_.allocate(size);
  if (block == nullptr) {
    release_cache();
    block = source_.allocate(size);
  }
  require(block != nullptr, ErrorKind::Memory, "out of memory: cannot allocate {} bytes ({} MiB)", bytes, bytes >> 20);
  return {block, [this, size](void* dropped) { give_back(dropped, size); }};
}

void* MemoryPool::take_cached(size_t size) {
  const std::scoped_lock lock(mutex_);
  const auto found = free_blocks_.find(size);
  if (found == free_blocks_.end() || found->second.empty()) return nullptr;
  void* block = found->second.back();
  found->second.pop_back();
  cached_bytes_ -= size;
  return block;
}

void MemoryPool::give_back(void* block, size_t size) noexcept {
  std::unique_lock lock(mutex_);
  try {
    if (cached_bytes_ + size <= cache_limit_) {
      free_blocks_[size].push_back(block);
      cached_bytes_ += size;
      return;
    }
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): with no room to list the block, it is freed
  }
  lock.unlock();
  source_.release(block);
}

void MemoryPool::release_cache() {
  const std::scoped_lock lock(mutex_);
  for (const auto& [size, blocks] : free_blocks_) {
    for (void* block : blocks) source_.release(block);
  }
  free_blocks_.clear();
  cached_bytes_ = 0;
}

size_t MemoryPool::cached_bytes() {
  const std::scoped_lock lock(mutex_);
  return cached_bytes_;
}

MemoryPool& host_memory() {
  // Never destroyed: tensors may be dropped during exit.
  static MemoryPool* const pool = [] {
    auto* created = new MemoryPool({allocate_host, std::free}, kHostCacheLimit);
    const auto unlock = [] { host_memory().mutex().unlock(); };
    pthread_atfork([] { host_memory().mutex().lock(); }, unlock, unlock);
    return created;
  }();
  return *pool;
}

}  // namespace hetu
