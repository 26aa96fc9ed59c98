#include "tables/growing_memory.h"

#include <sys/mman.h>

#include "hetu/core/error.h"

namespace hetu {
namespace {

constexpr size_t kGranule = size_t{64} << 10;  // a multiple of every usual page size
constexpr size_t kHugePage = size_t{2} << 20;

size_t in_whole_pages(size_t bytes) {
  const size_t page = bytes >= 2 * kHugePage ? kHugePage : kGranule;
  return (bytes + page - 1) / page * page;
}

}  // namespace

GrowingMemory::~GrowingMemory() {
  if (address_ != nullptr) munmap(address_, bytes_);
}

void GrowingMemory::reserve(size_t bytes) {
  if (bytes <= bytes_) return;
  bytes = in_whole_pages(bytes);
  void* grown = address_ == nullptr
                    ? mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0)
                    : mremap(address_, bytes_, bytes, MREMAP_MAYMOVE);
  require(grown != MAP_FAILED, ErrorKind::Memory, "out of memory for {} bytes of a dynamic table", bytes);
  address_ = grown;
  bytes_ = bytes;
  if (bytes >= 2 * kHugePage) madvise(address_, bytes_, MADV_HUGEPAGE);
}

void GrowingMemory::release_from(size_t bytes) const {
  const size_t kept = in_whole_pages(bytes);
  if (kept < bytes_) madvise(static_cast<char*>(address_) + kept, bytes_ - kept, MADV_DONTNEED);
}

}  // namespace hetu
