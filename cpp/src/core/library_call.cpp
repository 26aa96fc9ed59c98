#include "core/library_call.h"

#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <thread>

#include "hetu/core/exit.h"

namespace hetu {
namespace {

std::atomic<int> library_calls{0};
std::atomic<pid_t> exiting_thread{0};

// A child has none of the threads that were within a call.
[[maybe_unused]] const int kForgetsCallsAtFork = pthread_atfork(nullptr, nullptr, [] { library_calls = 0; });

}  // namespace

LibraryCall::LibraryCall() {
  ++library_calls;
  if (const pid_t exiting = exiting_thread; exiting == 0 || exiting == gettid()) return;
  --library_calls;
  while (true) pause();
}

LibraryCall::~LibraryCall() { --library_calls; }

void prepare_for_exit() {
  exiting_thread = gettid();
  while (library_calls > 0) std::this_thread::sleep_for(std::chrono::milliseconds(1));
}

}  // namespace hetu
