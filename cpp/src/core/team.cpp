#include "core/team.h"

#include <omp.h>
#include <sched.h>
#include <strings.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdlib>
#include <exception>
#include <utility>

#include "core/parallel.h"
#include "hetu/core/settings.h"

namespace hetu {
namespace {

constexpr size_t kCacheLine = 64;
constexpr int kLooksPerYield = 512;
constexpr uint64_t kMostItems = uint64_t{1} << 32;

/// Rests between two looks at a word. After a while it also yields, since the thread that it waits for may need its
/// core.
void rest(int look) {
  if (look % kLooksPerYield == kLooksPerYield - 1) sched_yield();
#ifdef __x86_64__
  __builtin_ia32_pause();
#endif
}

/// How often a thread looks for news before it sleeps: for about a millisecond, unless others need its core.
int patience(int threads) {
  static const char* const policy = std::getenv("OMP_WAIT_POLICY");
  static const bool passive = policy != nullptr && strcasecmp(policy, "passive") == 0;
  static const int cores = omp_get_num_procs();
  return passive || threads > cores ? threads : 40000;
}

/// The items of one thread. It takes them from the front, and helpers from the back.
class alignas(kCacheLine) Offer {
 public:
  using Body = void (*)(const void*, int64_t, int);

  void run(int64_t count, Body body, const void* context, int part, int parts) {
    body_ = body;
    context_ = context;
    parts_.store(parts, std::memory_order_relaxed);
    back_.store(count, std::memory_order_relaxed);
    returned_.store(0, std::memory_order_relaxed);
    state_.store(state_.load(std::memory_order_relaxed) + kMostItems + static_cast<uint64_t>(count),
                 std::memory_order_release);
    int64_t own = 0;
    while (claim(0)) body(context, own++, part);
    for (int look = 0; returned_.load(std::memory_order_acquire) < count - own; look = (look + 1) % kLooksPerYield)
      rest(look);
  }

  /// The owner waits for a claimed item, so only after a claim may the rest be read.
  bool help(int thread) {
    if (!claim(thread)) return false;
    body_(context_, --back_, thread);
    returned_.fetch_add(1, std::memory_order_release);
    return true;
  }

 private:
  /// Only a thread that has a part of its own has scratch memory.
  bool claim(int thread) {
    uint64_t state = state_.load(std::memory_order_acquire);
    while (state % kMostItems > 0 && thread < parts_.load(std::memory_order_relaxed)) {
      if (state_.compare_exchange_weak(state, state - 1, std::memory_order_acq_rel)) return true;
    }
    return false;
  }

  std::atomic<uint64_t> state_{0};  // the count of offers so far, and below it that of the unclaimed items
  std::atomic<int> parts_{0};
  std::atomic<int64_t> back_{0};
  std::atomic<int64_t> returned_{0};
  Body body_ = nullptr;
  const void* context_ = nullptr;
};

class Team;

/// What a thread is doing.
struct Role {
  Team* leads = nullptr;  ///< Between two jobs.
  Offer* offer = nullptr;
  int part = 0;
  int parts = 1;
};

thread_local Role role;

/// The threads of one region. The first posts jobs, and the others wait for them.
class Team {
 public:
  explicit Team(int threads) : patience_(patience(threads)) {}

  void run(int parts, void (*body)(const void*, int), const void* context) {
    job_ = {parts, body, context};
    const int threads = omp_get_num_threads();
    busy_.store(threads - 1, std::memory_order_relaxed);
    post();
    work(0, threads);
    for (int busy = busy_.load(); busy != 0;) busy = await_change(busy_, busy, 0, threads);
  }

  void serve() {
    const int thread = omp_get_thread_num();
    const int threads = omp_get_num_threads();
    for (int seen = 0;;) {
      seen = await_change(posted_, seen, thread, threads);
      if (job_.body == nullptr) return;
      work(thread, threads);
      if (--busy_ == 0) busy_.notify_one();
    }
  }

  void dismiss() {
    job_ = {};
    post();
  }

 private:
  struct Job {
    int parts = 0;
    void (*body)(const void*, int) = nullptr;
    const void* context = nullptr;
  };

  void post() {
    ++posted_;
    posted_.notify_all();
  }

  void work(int thread, int threads) {
    const Role before = role;
    Offer* offer = thread < std::ssize(offers_) ? &offers_[static_cast<size_t>(thread)] : nullptr;
    for (int part = thread; part < job_.parts; part += threads) {
      role = {nullptr, offer, part, job_.parts};
      job_.body(job_.context, part);
    }
    role = before;
  }

  /// Meanwhile helps the others, and stays with one while it has items.
  int await_change(const std::atomic<int>& word, int old, int thread, int threads) {
    const int owners = std::min(threads, static_cast<int>(offers_.size()));
    for (int look = 0; look < patience_;) {
      if (const int now = word.load(); now != old) return now;
      if (!offers_[static_cast<size_t>((thread + 1 + look) % owners)].help(thread)) rest(look++);
    }
    word.wait(old);
    return word.load();
  }

  alignas(kCacheLine) std::atomic<int> posted_{0};
  Job job_;
  int patience_;
  alignas(kCacheLine) std::atomic<int> busy_{0};
  std::array<Offer, 64> offers_;
};

}  // namespace

void run_with_team(void (*body)(const void* context), const void* context) {
  const int threads = num_threads();
  if (threads == 1 || omp_in_parallel() != 0) return body(context);
  Team team(threads);
  std::exception_ptr error;
  // Always the whole team: libgomp ends and restarts threads whenever a team's size changes.
#pragma omp parallel num_threads(threads)
  if (omp_get_thread_num() > 0) {
    team.serve();
  } else {
    const Role before = std::exchange(role, {.leads = &team});
    try {
      body(context);
    } catch (...) {
      error = std::current_exception();
    }
    role = before;
    team.dismiss();
  }
  if (error) std::rethrow_exception(error);
}

void run_parts(int parts, void (*body)(const void* context, int part), const void* context) {
  const auto run = [&] {
    if (role.leads != nullptr && fork_generation() == 0) return role.leads->run(parts, body, context);
    const Role before = role;
    for (int part = 0; part < parts; ++part) {
      role = {.part = part};
      body(context, part);
    }
    role = before;
  };
  role.leads != nullptr ? run() : with_team(run);
}

void run_items(int64_t count, void (*body)(const void* context, int64_t item, int part), const void* context) {
  const Role own = role;
  if (own.offer != nullptr && count > 1 && std::cmp_less(count, kMostItems))
    return own.offer->run(count, body, context, own.part, own.parts);
  for (int64_t item = 0; item < count; ++item) body(context, item, own.part);
}

}  // namespace hetu
