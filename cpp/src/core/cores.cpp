#include "core/cores.h"

#include <omp.h>
#include <sched.h>

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <fstream>
#include <vector>

#include "core/environment.h"
#include "hetu/core/error.h"

namespace hetu {
namespace {

/// Version 2 of control groups has both numbers in one file, and "max" for no quota. Version 1 has -1 for that.
std::optional<double> quota_of_group(const std::string& folder, bool unified) {
  double quota = 0;
  double period = 0;
  if (unified) {
    std::ifstream(folder + "/cpu.max") >> quota >> period;
  } else {
    std::ifstream(folder + "/cpu.cfs_quota_us") >> quota;
    std::ifstream(folder + "/cpu.cfs_period_us") >> period;
  }
  return quota > 0 && period > 0 ? std::optional(quota / period) : std::nullopt;
}

/// Empty if the process cannot be asked.
cpu_set_t cores_of(int process) {
  cpu_set_t mask{};
  sched_getaffinity(process, sizeof mask, &mask);
  return mask;
}

int local_servers() { return number_in_variable("HETU_LOCAL_SERVERS").value_or(0); }

}  // namespace

std::optional<double> cpu_quota(const std::string& root) {
  std::optional<double> tightest;
  std::ifstream groups(root + "/proc/self/cgroup");
  std::string number;
  std::string controllers;
  std::string path;
  while (std::getline(groups, number, ':') && std::getline(groups, controllers, ':') && std::getline(groups, path)) {
    const bool unified = controllers.empty();
    if (!unified && ("," + controllers + ",").find(",cpu,") == std::string::npos) continue;
    const std::string mount = root + (unified ? "/sys/fs/cgroup" : "/sys/fs/cgroup/cpu");
    // A container may see its own group at the mount, whatever the path says.
    for (size_t end = path.size(); end != std::string::npos; end = path.rfind('/')) {
      path.resize(end);
      const std::optional<double> quota = quota_of_group(mount + path, unified);
      if (quota && (!tightest || *quota < *tightest)) tightest = quota;
    }
  }
  return tightest;
}

int usable_cores() {
  const auto cores = static_cast<double>(omp_get_num_procs());
  return static_cast<int>(std::min(cores, std::ceil(cpu_quota().value_or(cores))));
}

int share_of_cores(const Launcher& launcher, int ranks) {
  const int processes = ranks + local_servers();
  if (processes <= 1) return usable_cores();
  // This process may be bound to its share already, so it is the launcher's cores that are divided.
  const cpu_set_t launchers = cores_of(launcher.process());
  double cores = std::max(CPU_COUNT(&launchers), omp_get_num_procs());
  cores = std::min(cores, std::ceil(cpu_quota().value_or(cores)));
  if (const std::optional<int> allocated = number_in_variable("SLURM_CPUS_ON_NODE"))
    cores = std::min<double>(cores, *allocated);
  return std::min(usable_cores(), static_cast<int>(cores) / processes);
}

void bind_to_share(const Launcher& launcher, int local_rank, int ranks) {
  const cpu_set_t own = cores_of(0);
  const cpu_set_t launchers = cores_of(launcher.process());
  const int share = CPU_COUNT(&own) / ranks;
  if (share == 0 || !CPU_EQUAL(&own, &launchers) || local_servers() > 0) return;
  if (environment_variable("HETU_BIND_TO") == "none") return;
  // The hardware threads of one core come side by side, so that ranks do not share it.
  std::vector<std::pair<int, int>> cores;
  for (int core = 0; core < CPU_SETSIZE; ++core) {
    if (!CPU_ISSET(core, &own)) continue;
    int& first_sibling = cores.emplace_back(core, core).first;
    std::ifstream(message("/sys/devices/system/cpu/cpu{}/topology/thread_siblings_list", core)) >> first_sibling;
  }
  std::ranges::sort(cores);
  cpu_set_t mask{};
  for (int i = 0; i < share; ++i) CPU_SET(cores[static_cast<size_t>(local_rank * share + i)].second, &mask);
  std::error_code error;
  for (const auto& thread : std::filesystem::directory_iterator("/proc/self/task", error))
    sched_setaffinity(std::stoi(thread.path().filename()), sizeof mask, &mask);
}

void bind_as_openmp_would(int thread) {
  if (omp_get_proc_bind() == omp_proc_bind_false || omp_get_num_places() == 0) return;
  const int place = thread % omp_get_num_places();
  std::vector<int> cores(static_cast<size_t>(omp_get_place_num_procs(place)));
  omp_get_place_proc_ids(place, cores.data());
  cpu_set_t mask{};
  for (const int core : cores) CPU_SET(core, &mask);
  sched_setaffinity(0, sizeof mask, &mask);
}

}  // namespace hetu
