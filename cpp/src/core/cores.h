// The cores that this process may really use.
#pragma once

#include <optional>
#include <string>

namespace hetu {

inline constexpr int kMaxThreads = 1024;

/// Those of its affinity mask, and no more than its container's quota keeps busy.
int usable_cores();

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
