#pragma once

#include <cstddef>
#include <utility>

namespace hetu {

/// Host memory that starts as zeros, and of which only the pages that were written are resident. Growing it may move
/// it, but copies nothing.
class GrowingMemory {
 public:
  GrowingMemory() = default;
  GrowingMemory(GrowingMemory&& other) noexcept { swap(other); }
  GrowingMemory& operator=(GrowingMemory&& other) noexcept {
    swap(other);
    return *this;
  }
  ~GrowingMemory();

  /// The reference stays valid, and always has the current address.
  void* const& address() const { return address_; }
  void reserve(size_t bytes);
  /// Returns the pages from `bytes` on to the system.
  void release_from(size_t bytes) const;

 private:
  void swap(GrowingMemory& other) noexcept {
    std::swap(address_, other.address_);
    std::swap(bytes_, other.bytes_);
  }

  void* address_ = nullptr;
  size_t bytes_ = 0;
};

}  // namespace hetu
