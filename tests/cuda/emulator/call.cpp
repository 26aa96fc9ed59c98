#include "call.h"

#include <dlfcn.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <map>
#include <thread>

namespace emulator {
namespace {

std::mutex mutex;
thread_local const char* current_call = "";
const pid_t kFirstProcess = getpid();

// Like all of the emulator's state, it is never destroyed: tensors may be dropped during exit.
std::map<std::string, int64_t, std::less<>>& call_counts() {
  static auto* const counts = new std::map<std::string, int64_t, std::less<>>;
  return *counts;
}

std::string variable(const char* name) { return std::getenv(name) != nullptr ? std::getenv(name) : ""; }

}  // namespace

Call::Call(const char* name) {
  current_call = name;
  expect(!this_thread().in_host_function, "a host function may not call CUDA");
  expect(!is_forked_child(), "a forked child may not use its parent's CUDA");
  lock_ = std::unique_lock(mutex);
  ++call_counts()[name];
}

const char* Call::current() { return current_call; }

void Call::pause() {
  lock_.unlock();
  std::this_thread::sleep_for(std::chrono::microseconds(200));
  lock_.lock();
}

void violation(const std::string& complaint) {
  std::fprintf(stderr, "emulated GPU, in %s: %s\n", current_call, complaint.c_str());
  std::abort();
}

bool has_quirk(std::string_view quirk) {
  return ("," + variable("HETU_EMULATOR_QUIRKS") + ",").find(hetu::message(",{},", quirk)) != std::string::npos;
}

HostThread& this_thread() {
  thread_local HostThread thread;
  return thread;
}

cudaError_t report(cudaError_t status) {
  if (status != cudaSuccess) this_thread().last_error = status;
  return status;
}

int device_count() {
  static const int kCount = variable("HETU_EMULATED_GPUS").empty() ? 1 : std::stoi(variable("HETU_EMULATED_GPUS"));
  return kCount;
}

bool is_forked_child() { return getpid() != kFirstProcess; }

void* real_symbol(const char* library, const char* name) {
  void* handle = dlopen(library, RTLD_NOW | RTLD_NOLOAD);
  void* symbol = handle != nullptr ? dlsym(handle, name) : nullptr;
  expect(symbol != nullptr, "{} is not loaded, or has no {}", library, name);
  return symbol;
}

}  // namespace emulator

int64_t emulated_calls(const char* name) {
  const std::scoped_lock lock(emulator::mutex);
  return emulator::call_counts()[name];
}
