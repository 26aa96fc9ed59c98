#include "memory.h"

#include <sanitizer/asan_interface.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <map>

namespace emulator {
namespace {

// CUDA promises this much, and blocks here have no more.
constexpr size_t kAlignment = 256;

const auto kPage = static_cast<size_t>(getpagesize());

struct Heap {
  std::map<const char*, Block> blocks;
  std::map<int, size_t> used;
};

Heap& heap() {
  static auto* const only = new Heap;
  return *only;
}

std::span<char> pages_of(const Access& access) {
  char* first = const_cast<char*>(access.begin()) - reinterpret_cast<uintptr_t>(access.data) % kPage;
  return {first, (static_cast<size_t>(access.end() - first) + kPage - 1) / kPage * kPage};
}

void protect(const Access& access, int protection) {
  const std::span<char> pages = pages_of(access);
  expect(mprotect(pages.data(), pages.size(), protection) == 0, "mprotect failed: {}", std::strerror(errno));
}

void* map_closed(void* address, size_t bytes) {
  const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (address != nullptr ? MAP_FIXED : 0);
  void* mapped = mmap(address, bytes, PROT_NONE, flags, -1, 0);
  expect(mapped != MAP_FAILED, "mmap failed: {}", std::strerror(errno));
  return mapped;
}

}  // namespace

void* allocate(size_t bytes, int device) {
  if (bytes > kDeviceBytes - heap().used[device]) return nullptr;
  heap().used[device] += bytes;
  char* data = static_cast<char*>(map_closed(nullptr, kAlignment + bytes + kPage)) + kAlignment;
  const Access whole{data, bytes, true};
  heap().blocks[data] = {whole, device};
  if (device == Block::kPinned) {
    protect(whole, PROT_READ | PROT_WRITE);
    ASAN_UNPOISON_MEMORY_REGION(data, bytes);
  }
  const Opened opened({&whole, 1});
  scribble(whole);
  return data;
}

void release(const Block& block) {
  const std::span<char> pages = pages_of(block.whole);
  map_closed(pages.data(), pages.size());
  heap().used[block.device] -= block.whole.bytes;
  heap().blocks.at(block.whole.begin()).freed = true;
}

const Block* block_of(const void* address) {
  const auto after = heap().blocks.upper_bound(static_cast<const char*>(address));
  if (after == heap().blocks.begin()) return nullptr;
  const Block& block = std::prev(after)->second;
  return address <= block.whole.end() ? &block : nullptr;
}

bool is_on_device(const void* address) {
  const Block* block = block_of(address);
  return block != nullptr && block->device != Block::kPinned;
}

void expect_allocated(const Access& access) {
  const Block* block = block_of(access.data);
  if (block == nullptr) return;
  expect(!block->freed, "memory is used after it was freed");
  expect(block->whole.contains(access), "{} bytes pass the end of an allocation of {}", access.bytes,
         block->whole.bytes);
}

Access operand(std::string_view name, const void* data, size_t bytes, size_t alignment, bool writes) {
  if (bytes == 0) return {};
  const Block* block = block_of(data);
  expect(block != nullptr, "{} is a host pointer, where a device's is needed", name);
  expect(block->device == this_thread().device || block->device == Block::kPinned, "{} is on another device", name);
  expect(reinterpret_cast<uintptr_t>(data) % alignment == 0, "{} is not aligned to {} bytes", name, alignment);
  return {data, bytes, writes};
}

void expect_apart(std::span<const Access> accesses) {
  for (const Access& written : accesses) {
    for (const Access& other : accesses) {
      expect(!written.writes || &written == &other || !written.overlaps(other), "an output overlaps another operand");
    }
  }
}

std::vector<Access> all_memory_of(int device) {
  std::vector<Access> all;
  for (const auto& [address, block] : heap().blocks) {
    if (!block.freed && block.device == device) all.push_back(block.whole);
  }
  return all;
}

// Pages keep the host out, and AddressSanitizer guards the rest of each range's first and last page.
Opened::Opened(std::span<const Access> accesses) {
  std::ranges::copy_if(accesses, std::back_inserter(accesses_),
                       [](const Access& access) { return access.bytes > 0 && is_on_device(access.data); });
  std::ranges::stable_sort(accesses_, {}, &Access::writes);
  for (const Access& access : accesses_) {
    protect(access, access.writes ? PROT_READ | PROT_WRITE : PROT_READ);
    const std::span<char> pages = pages_of(access);
    ASAN_POISON_MEMORY_REGION(pages.data(), kPage);
    ASAN_POISON_MEMORY_REGION(pages.last(kPage).data(), kPage);
  }
  for (const Access& access : accesses_) ASAN_UNPOISON_MEMORY_REGION(access.data, access.bytes);
}

Opened::~Opened() {
  for (const Access& access : accesses_) protect(access, PROT_NONE);
}

void scribble(const Access& access) {
  if (access.bytes > 0) std::memset(const_cast<void*>(access.data), 0xff, access.bytes);
}

}  // namespace emulator
