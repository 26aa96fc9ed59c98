#include "core/parallel.h"

#include <omp.h>
#include <pthread.h>

#include <algorithm>
#include <atomic>

#include "core/cores.h"
#include "core/environment.h"
#include "hetu/core/error.h"
#include "hetu/core/settings.h"

namespace hetu {
namespace {

bool has_count_in_environment(const Launcher& launcher) {
  const std::string_view chosen = environment_variable("OMP_NUM_THREADS");
  // torchrun gives 1 to each of several workers if the user has given nothing, however many cores there are.
  const bool is_torchruns = chosen == "1" && launcher.local_ranks > 1 &&
                            !environment_variable("TORCHELASTIC_RUN_ID").empty() &&
                            !launcher.inherited("OMP_NUM_THREADS");
  return !chosen.empty() && !is_torchruns;
}

int default_threads(const Launcher& launcher, int ranks) {
  const int threads = has_count_in_environment(launcher) ? omp_get_max_threads() : share_of_cores(launcher, ranks);
  return std::clamp(threads, 1, kMaxThreads);
}

int first_threads() {
  const Launcher launcher = Launcher::find();
  return default_threads(launcher, launcher.local_ranks);
}

int team_for(int threads) { return std::min({threads, omp_get_num_procs(), omp_get_thread_limit()}); }

std::atomic<int> forks{0};
std::atomic<int> chosen_threads{first_threads()};
std::atomic<bool> user_has_chosen{false};
std::atomic<int> team_threads{team_for(chosen_threads)};

[[maybe_unused]] const int kWatchingForks = pthread_atfork(nullptr, nullptr, [] { ++forks; });

}  // namespace

int fork_generation() { return forks.load(std::memory_order_relaxed); }

// No thread survives a fork. Children mostly come several at a time, so they start none.
int num_threads() { return fork_generation() > 0 ? 1 : chosen_threads.load(std::memory_order_relaxed); }

void set_num_threads(int threads) {
  require(threads >= 1 && threads <= kMaxThreads, ErrorKind::Value, "cannot use {} threads: give 1 to {}", threads,
          kMaxThreads);
  user_has_chosen = true;
  chosen_threads = threads;
  set_team_size(team_for(threads));
}

void take_share_of_cores(const Launcher& launcher, int local_rank, int ranks) {
  if (user_has_chosen || has_count_in_environment(launcher)) return;
  bind_to_share(launcher, local_rank, ranks);
  chosen_threads = default_threads(launcher, ranks);
  set_team_size(team_for(chosen_threads));
}

int team_size() { return fork_generation() > 0 ? 1 : team_threads.load(std::memory_order_relaxed); }
void set_team_size(int threads) { team_threads = threads; }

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
