#include "core/parallel.h"

#include <omp.h>
#include <pthread.h>

#include <algorithm>
#include <atomic>

#include "hetu/core/error.h"
#include "hetu/core/settings.h"

namespace hetu {
namespace {

constexpr int kMaxThreads = 1024;

std::atomic<int> forks{0};
std::atomic<int> chosen_threads{std::min(omp_get_max_threads(), kMaxThreads)};

[[maybe_unused]] const int kWatchingForks = pthread_atfork(nullptr, nullptr, [] { ++forks; });

}  // namespace

int fork_generation() { return forks.load(std::memory_order_relaxed); }

// libgomp's threads do not survive a fork, and a child that asks for them hangs.
int num_threads() { return fork_generation() > 0 ? 1 : chosen_threads.load(std::memory_order_relaxed); }

void set_num_threads(int threads) {
  require(threads >= 1 && threads <= kMaxThreads, ErrorKind::Value, "cannot use {} threads: give 1 to {}", threads,
          kMaxThreads);
  chosen_threads = threads;
}

Range share_of(int64_t count, int part, int parts, int64_t step) {
  const int64_t steps = ceil_div(count, step);
  const auto border = [&](int64_t index) {
    return std::min(count, (steps / parts * index + std::min(index, steps % parts)) * step);
  };
  return {border(part), border(part + 1)};
}

int parts_for(int64_t work, int64_t grain, int threads) {
  return static_cast<int>(std::clamp<int64_t>(work / grain, 1, threads));
}

}  // namespace hetu
