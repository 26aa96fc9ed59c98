#include "checkpoint/background_save.h"

#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <future>
#include <mutex>
#include <sstream>

#include "core/parallel.h"
#include "hetu/core/error.h"
#include "hetu/runtime/checkpoints.h"

namespace hetu {
namespace {

struct Pending {
  std::mutex mutex;
  std::future<void> result;

  void finish() {
    try {
      if (result.valid()) result.get();
    } catch (const Error& error) {
      throw error.about("a save in the background failed");
    }
  }
};

// Never destroyed: a forked child would wait for a thread that it does not have.
Pending& pending() {
  static auto* const instance = new Pending;
  return *instance;
}

thread_local bool is_writer = false;

/// A forked child has no writer, and a writer's `when_saved` would wait for itself.
bool may_use_writer() { return fork_generation() == 0 && !is_writer; }

/// Also if it was forked before it loaded this library, which only the kernel knows.
bool is_forked_child() {
  constexpr uint64_t kForkedWithoutExec = 0x40;
  constexpr int kFieldsBeforeFlags = 6;  // after the name
  std::string field;
  std::getline(std::ifstream("/proc/self/stat"), field);
  std::istringstream fields(field.substr(field.rfind(')') + 1));
  for (int skipped = 0; skipped < kFieldsBeforeFlags; ++skipped) fields >> field;
  uint64_t flags = 0;
  return fields >> flags && (flags & kForkedWithoutExec) != 0;
}

void wait_at_exit() {
  try {
    wait_for_checkpoint();
  } catch (const std::exception& error) {
    std::fprintf(stderr, "hetu: %s\n", error.what());
    std::fflush(nullptr);
    std::_Exit(1);
  }
}

}  // namespace

void save_in_background(std::function<void()> write) {
  if (!may_use_writer() || is_forked_child()) {
    write();
    return;
  }
  const std::scoped_lock lock(pending().mutex);
  pending().finish();
  // Registered this late, it runs before the destructors of what the writer uses.
  [[maybe_unused]] static const int registered = std::atexit(wait_at_exit);
  // The copy of the state goes as soon as it is written, and not when the result is read.
  pending().result = std::async(std::launch::async, [write = std::move(write)]() mutable {
    is_writer = true;
    const std::function<void()> owned = std::move(write);
    owned();
  });
}

void wait_for_checkpoint() {
  if (!may_use_writer()) return;
  const std::scoped_lock lock(pending().mutex);
  pending().finish();
}

}  // namespace hetu
