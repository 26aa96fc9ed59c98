// Device memory is mapped with no access. A piece of work opens what it may touch, so the host faults on a device's
// pointer, and so does a kernel that strays. Addresses are never used twice, and new memory holds NaN.
#pragma once

#include <span>
#include <vector>

#include "call.h"

namespace emulator {

struct Access {
  const void* data = nullptr;
  size_t bytes = 0;
  bool writes = false;

  const char* begin() const { return static_cast<const char*>(data); }
  const char* end() const { return begin() + bytes; }
  bool overlaps(const Access& other) const { return begin() < other.end() && other.begin() < end(); }
  bool contains(const Access& other) const { return begin() <= other.begin() && other.end() <= end(); }
};

struct Block {
  static constexpr int kPinned = -1;

  Access whole;
  int device = kPinned;
  bool freed = false;
};

inline constexpr size_t kDeviceBytes = size_t{8} << 30;

/// Null if the device is full.
void* allocate(size_t bytes, int device);
void release(const Block& block);

/// The block, even a freed one, that holds `address` or ends just before it. Null for ordinary host memory.
const Block* block_of(const void* address);

bool is_on_device(const void* address);

/// Device memory must lie within one block that is still allocated.
void expect_allocated(const Access& access);

/// An operand of a library's call, which the current device must be able to reach.
Access operand(std::string_view name, const void* data, size_t bytes, size_t alignment, bool writes = false);

/// Nothing that is written may overlap anything else.
void expect_apart(std::span<const Access> accesses);

std::vector<Access> all_memory_of(int device);

/// While it lives, the host can reach exactly these bytes of the devices.
class Opened {
 public:
  explicit Opened(std::span<const Access> accesses);
  Opened(const Opened&) = delete;
  Opened& operator=(const Opened&) = delete;
  ~Opened();

 private:
  std::vector<Access> accesses_;
};

/// Fills with NaN, as a stand-in does to all the workspace that it asked for.
void scribble(const Access& access);

}  // namespace emulator
