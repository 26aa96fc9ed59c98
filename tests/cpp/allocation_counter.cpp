#include "allocation_counter.h"

#include <atomic>
#include <cerrno>
#include <cstddef>

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define HETU_IS_SANITIZED
#elif defined(__has_feature)
#if __has_feature(address_sanitizer) || __has_feature(thread_sanitizer) || __has_feature(memory_sanitizer)
#define HETU_IS_SANITIZED
#endif
#endif

namespace {

std::atomic<int64_t> calls{0};
std::atomic<int64_t> total_bytes{0};

[[maybe_unused]] size_t counted(size_t bytes) {
  ++calls;
  total_bytes += static_cast<int64_t>(bytes);
  return bytes;
}

}  // namespace

hetu::test::Allocations hetu::test::allocations_so_far() { return {calls, total_bytes}; }

#ifdef HETU_IS_SANITIZED
const char* hetu::test::why_allocations_are_not_counted() { return "the sanitizer replaces malloc itself"; }
#elif !defined(__GLIBC__)
const char* hetu::test::why_allocations_are_not_counted() { return "replacing malloc needs glibc"; }
#else
const char* hetu::test::why_allocations_are_not_counted() { return nullptr; }

// NOLINTBEGIN(bugprone-reserved-identifier, readability-inconsistent-declaration-parameter-name): glibc's names
extern "C" {

void* __libc_malloc(size_t bytes);
void* __libc_calloc(size_t count, size_t size);
void* __libc_realloc(void* block, size_t bytes);
void* __libc_memalign(size_t alignment, size_t bytes);

void* malloc(size_t bytes) noexcept { return __libc_malloc(counted(bytes)); }
void* realloc(void* block, size_t bytes) noexcept { return __libc_realloc(block, counted(bytes)); }
void* memalign(size_t alignment, size_t bytes) noexcept { return __libc_memalign(alignment, counted(bytes)); }
void* aligned_alloc(size_t alignment, size_t bytes) noexcept { return memalign(alignment, bytes); }

void* calloc(size_t count, size_t size) noexcept {
  counted(count * size);
  return __libc_calloc(count, size);
}

int posix_memalign(void** block, size_t alignment, size_t bytes) noexcept {
  *block = memalign(alignment, bytes);
  return *block != nullptr ? 0 : ENOMEM;
}
}
// NOLINTEND(bugprone-reserved-identifier, readability-inconsistent-declaration-parameter-name)
#endif
