// The stand-ins replace those calls of CUDA and its libraries that need a device. They follow NVIDIA's documentation:
// what it makes an error is returned as one, and what it forbids or leaves undefined aborts with a message.
#pragma once

#include <cuda_runtime_api.h>

#include <mutex>

#include "hetu/core/error.h"

namespace emulator {

/// Lasts through one call of a stand-in. It holds the lock that guards all of the emulator's state.
class Call {
 public:
  explicit Call(const char* name = __builtin_FUNCTION());

  static const char* current();

  /// Lets other threads and processes work for a moment.
  void pause();

 private:
  std::unique_lock<std::mutex> lock_;
};

[[noreturn]] void violation(const std::string& complaint);

template <class... Arguments>
void expect(bool holds, std::string_view pattern, const Arguments&... arguments) {
  if (!holds) violation(hetu::message(pattern, arguments...));
}

/// Whether HETU_EMULATOR_QUIRKS names `quirk`: a refusal that NVIDIA's libraries may make, or a planted fault.
bool has_quirk(std::string_view quirk);

/// What CUDA keeps for each thread of the host.
struct HostThread {
  int device = 0;
  bool has_context = false;
  bool in_host_function = false;
  cudaError_t last_error = cudaSuccess;
};

HostThread& this_thread();

/// Keeps a failure for cudaGetLastError.
cudaError_t report(cudaError_t status);

/// HETU_EMULATED_GPUS, and by default 1.
int device_count();

bool is_forked_child();

/// The definition of `name` in NVIDIA's own `library`, which a stand-in hides.
void* real_symbol(const char* library, const char* name);

#define HETU_REAL(library, name) reinterpret_cast<decltype(&(name))>(emulator::real_symbol(library, #name))

}  // namespace emulator

/// How often a stand-in has been called in this process.
extern "C" int64_t emulated_calls(const char* name);
