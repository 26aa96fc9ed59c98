#pragma once

#include <unistd.h>

#include "bindings.h"

namespace hetu::python {

/// Never returns on a daemon thread once Python has begun to exit. The thread sleeps until the process is gone.
inline void park_if_exiting() {
  while (Py_IsInitialized() == 0 && ::gettid() != ::getpid()) ::pause();
}

/// Takes the GIL on a thread that may have outlived the interpreter, where asking for it would crash.
class WithGil {
 public:
  bool is_valid() const { return gil_.is_valid(); }

 private:
  struct Parking {
    Parking() { park_if_exiting(); }
  };

  [[no_unique_address]] Parking parking_;
  nb::gil_scoped_acquire gil_;
};

}  // namespace hetu::python
