// The cores that this process may really use.
#pragma once

#include <optional>
#include <string>

#include "core/launcher.h"

namespace hetu {

inline constexpr int kMaxThreads = 1024;

/// Those of its affinity mask, and no more than its container's quota keeps busy.
int usable_cores();

/// Those of the usable cores that fall to this process, if it is one of `ranks` that a launcher has started on this
/// host. It is 0 if they outnumber the cores.
int share_of_cores(const Launcher& launcher, int ranks);

/// Keeps all threads of the `local_rank`-th of those ranks to its own part of the launcher's cores, unless they are
/// bound already. Otherwise the kernel often wakes two ranks on one core.
void bind_to_share(const Launcher& launcher, int local_rank, int ranks);

/// For when the ranks have counted each other. It does nothing if the user has chosen a number of threads.
void take_share_of_cores(const Launcher& launcher, int local_rank, int ranks);

/// The threads that compute a kernel's parts. It follows `num_threads()`, but never passes the cores of the affinity
/// mask or `OMP_THREAD_LIMIT`: more threads would only take turns.
int team_size();
void set_team_size(int threads);

/// The tightest CPU quota of the process's control group and those above it, in cores. `root` stands before the paths
/// of /proc and /sys.
std::optional<double> cpu_quota(const std::string& root = "");

/// Under `OMP_PROC_BIND`, OpenMP binds the first thread to one core, and every later thread inherits that. This moves
/// the calling one to the place that OpenMP has for its thread of that number.
void bind_as_openmp_would(int thread);

}  // namespace hetu
