#include "checkpoint/signal_watch.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <mutex>

#include "hetu/core/error.h"

namespace hetu {
namespace {

constexpr std::array kWatchable{SIGTERM, SIGINT, SIGHUP, SIGUSR1, SIGUSR2};

struct Slot {
  std::atomic<int> count = 0;
  std::atomic<int> count_at_start = 0;
  std::atomic<pid_t> process = 0;
  int watches = 0;
  struct sigaction before{};
};

std::mutex slots_mutex;
std::array<Slot, NSIG> slots;

Slot& slot_of(int signal) { return slots[static_cast<size_t>(signal)]; }

void count_signal(int signal) {
  Slot& slot = slot_of(signal);
  // A pool ends its forked workers with SIGTERM, and a user who presses Ctrl-C again does not want to wait.
  if (slot.process == ::getpid() && (slot.count++ == slot.count_at_start || signal != SIGINT)) return;
  const int interrupted_errno = errno;
  ::sigaction(signal, &slot.before, nullptr);
  std::raise(signal);
  errno = interrupted_errno;
}

}  // namespace

SignalWatch::SignalWatch(const std::vector<int>& signals) {
  for (const int signal : signals) {
    require(std::ranges::count(kWatchable, signal) == 1, ErrorKind::Value,
            "cannot watch the signal {}: give SIGTERM, SIGINT, SIGHUP, SIGUSR1 or SIGUSR2", signal);
  }
  const std::scoped_lock lock(slots_mutex);
  for (const int signal : signals) {
    Slot& slot = slot_of(signal);
    watched_.push_back({signal, slot.count});
    slot.count_at_start = slot.count.load();
    slot.process = ::getpid();
    struct sigaction action{};
    action.sa_handler = count_signal;
    action.sa_flags = SA_RESTART;
    ::sigaction(signal, &action, slot.watches++ == 0 ? &slot.before : nullptr);
  }
}

SignalWatch::~SignalWatch() {
  const std::scoped_lock lock(slots_mutex);
  for (const auto& [signal, count_at_start] : watched_) {
    Slot& slot = slot_of(signal);
    if (--slot.watches > 0) continue;
    ::sigaction(signal, &slot.before, nullptr);
    if (!answered_ && slot.count != count_at_start) std::raise(signal);
  }
}

bool SignalWatch::received() const {
  return std::ranges::any_of(watched_,
                             [](const Watched& item) { return slot_of(item.signal).count != item.count_at_start; });
}

}  // namespace hetu
