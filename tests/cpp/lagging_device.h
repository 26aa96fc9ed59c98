// A stand-in for a GPU that makes every missing event and copy visible.
//
// Its streams are threads that wait before each piece of work, and its kernels are the CPU's. Its addresses cannot be
// read by the host, fresh memory holds NaN, and a kernel or copy that strays outside that memory fails the test.
#pragma once

#include <chrono>

namespace hetu::test {

/// How long a stream waits before each piece of work.
struct Lag {
  std::chrono::microseconds upload{};
  std::chrono::microseconds compute{};
  std::chrono::microseconds download{};
};

/// The work that was queued on one device's streams.
struct Traffic {
  int uploads = 0;
  int kernels = 0;
  int downloads = 0;
};

/// While it lives, `gpu(0)` and `gpu(1)` exist. It must outlive all that uses them: leftover memory fails the test.
class LaggingDevices {
 public:
  explicit LaggingDevices(const Lag& lag);
  LaggingDevices(const LaggingDevices&) = delete;
  LaggingDevices& operator=(const LaggingDevices&) = delete;
  ~LaggingDevices();

  /// The work of `gpu(index)` since the last call.
  static Traffic take_traffic(int index);
};

}  // namespace hetu::test
