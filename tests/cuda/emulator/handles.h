#pragma once

#include <map>
#include <memory>

#include "call.h"

namespace emulator {

/// The objects behind one type of NVIDIA's handles. No handle is given out twice, so a stale one is noticed.
template <class Handle, class Object>
class Handles {
 public:
  static Handle create(Object object) {
    static uintptr_t last = 0;
    const auto handle = reinterpret_cast<Handle>(last += 16);  // NOLINT(performance-no-int-to-ptr)
    objects().emplace(handle, std::move(object));
    return handle;
  }

  static Object& get(Handle handle) {
    const auto found = objects().find(handle);
    expect(found != objects().end(), "the handle was never created, or has been destroyed");
    return found->second;
  }

  static void destroy(Handle handle) {
    get(handle);
    objects().erase(handle);
  }

 private:
  static std::map<Handle, Object>& objects() {
    static auto* const all = new std::map<Handle, Object>;
    return *all;
  }
};

/// What a handle of cuBLASLt, cuDNN or cuSPARSE holds.
struct LibraryContext {
  int device = this_thread().device;
  cudaStream_t stream = nullptr;
};

/// A library's handle serves only the device that was current when it was created.
template <class Handle>
LibraryContext& context_of(Handle handle) {
  LibraryContext& context = Handles<Handle, LibraryContext>::get(handle);
  expect(context.device == this_thread().device, "the handle is not of the current device");
  return context;
}

}  // namespace emulator
