#include "core/memory_pool.h"

#include <pthread.h>
#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <utility>

#include "hetu/core/error.h"
#include "hetu/core/stream.h"

namespace hetu {
namespace {

constexpr size_t kHugePage = size_t{2} << 20;

// AddressSanitizer sees no use of a block that is merely cached.
#ifdef __has_feature
#if __has_feature(address_sanitizer)
#define HETU_ADDRESS_SANITIZER
#endif
#endif
#if defined(HETU_ADDRESS_SANITIZER) || defined(__SANITIZE_ADDRESS__)
constexpr size_t kHostCacheLimit = 0;
#else
constexpr size_t kHostCacheLimit = size_t{256} << 20;
#endif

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

/// A device that has failed runs nothing more, which is as good as having reached the event.
bool has_passed(Event& event, bool waits) noexcept {
  try {
    if (waits) event.synchronize();
    return waits || event.reached();
  } catch (const Error&) {
    return true;
  }
}

}  // namespace

std::shared_ptr<void> MemoryPool::allocate(size_t bytes, const Stream* stream) {
  // What is too large to be cached has no use for a class.
  const size_t size = bytes > cache_limit_ ? aligned(bytes) : size_class(bytes);
  Lease lease{this, size};
  void* block = take_busy(lease, stream);
  if (block == nullptr) block = take_cached(size);
  if (block == nullptr) block = source_.allocate(size);
  if (block == nullptr) {
    release_cache();
    block = source_.allocate(size);
  }
  require(block != nullptr, ErrorKind::Memory, "out of memory: cannot allocate {} bytes ({} MiB)", bytes, bytes >> 20);
  return {block, std::move(lease)};
}

void MemoryPool::note_use(const std::shared_ptr<void>& block, const Stream& stream, std::shared_ptr<Event> done) {
  auto* lease = std::get_deleter<Lease>(block);
  if (lease == nullptr) return;
  const std::scoped_lock lock(lease->pool->mutex_);
  std::erase_if(lease->uses, [&](const Use& use) { return use.stream == &stream || has_passed(*use.done, false); });
  lease->uses.push_back({&stream, std::move(done)});
}

/// A block of the lease's size that only `stream` still uses. Those that have become idle move to the cache.
void* MemoryPool::take_busy(Lease& lease, const Stream* stream) {
  std::unique_lock lock(mutex_);
  auto busy = std::exchange(busy_blocks_, {});
  lock.unlock();
  void* taken = nullptr;
  for (auto& [block, old] : busy) {
    const auto is_ours = [&](const Use& use) { return use.stream == stream; };
    if (taken == nullptr && old.size == lease.size && std::ranges::all_of(old.uses, is_ours)) {
      taken = block;
      lease.uses = std::move(old.uses);
    } else {
      give_back(block, std::move(old));
    }
  }
  return taken;
}

void* MemoryPool::take_cached(size_t size) {
  const std::scoped_lock lock(mutex_);
  const auto found = free_blocks_.find(size);
  if (found == free_blocks_.end() || found->second.blocks.empty()) return nullptr;
  void* block = found->second.blocks.back();
  found->second.blocks.pop_back();
  cached_bytes_ -= size;
  return block;
}

/// Releases one cached block, if there is any of another size. The caller holds the mutex.
bool MemoryPool::evict_other_than(size_t size) {
  auto oldest = free_blocks_.end();
  for (auto each = free_blocks_.begin(); each != free_blocks_.end(); ++each) {
    if (each->first == size || each->second.blocks.empty()) continue;
    if (oldest == free_blocks_.end() || each->second.last_use < oldest->second.last_use) oldest = each;
  }
  if (oldest == free_blocks_.end()) return false;
  source_.release(oldest->second.blocks.back());
  oldest->second.blocks.pop_back();
  cached_bytes_ -= oldest->first;
  return true;
}

void MemoryPool::give_back(void* block, Lease lease) noexcept {
  const size_t size = lease.size;
  std::erase_if(lease.uses, [](const Use& use) { return has_passed(*use.done, false); });
  std::unique_lock lock(mutex_);
  try {
    if (!lease.uses.empty()) {
      busy_blocks_.emplace_back(block, lease);
      return;
    }
    bool may_fit = size <= cache_limit_;
    while (may_fit && cached_bytes_ + size > cache_limit_) may_fit = evict_other_than(size);
    if (may_fit) {
      SizeClass& own = free_blocks_[size];
      own.blocks.push_back(block);
      own.last_use = ++clock_;
      cached_bytes_ += size;
      return;
    }
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): with no room to list the block, it is freed
  }
  lock.unlock();
  for (const Use& use : lease.uses) has_passed(*use.done, true);
  source_.release(block);
}

void MemoryPool::release_cache() {
  std::unique_lock lock(mutex_);
  const auto busy = std::exchange(busy_blocks_, {});
  lock.unlock();
  for (const auto& [block, lease] : busy) {
    for (const Use& use : lease.uses) has_passed(*use.done, true);
    source_.release(block);
  }
  lock.lock();
  for (const auto& [size, cached] : free_blocks_) {
    for (void* block : cached.blocks) source_.release(block);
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
