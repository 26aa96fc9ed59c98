#include "core/launcher.h"

#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <fstream>

#include "core/environment.h"
#include "hetu/core/error.h"

namespace hetu {
namespace {

int count_in(const char* name) { return number_in_variable(name).value_or(0); }
bool is_set(const char* name) { return !environment_variable(name).empty(); }

int tasks_on_slurm_node() { return static_cast<int>(std::ranges::count(environment_variable("SLURM_GTIDS"), ',')) + 1; }

// Within a Slurm job, mpiexec's ranks see Slurm's variables too.
Launcher launcher_of_mpi() {
  using enum Launcher::Kind;
  if (const int ranks = count_in("PMI_SIZE")) {
    // Of MPICH's launchers only gforker, which knows one host, does not count the local ranks.
    const bool gforker = is_set("MPI_APPNUM") && is_set("MPI_UNIVERSE_SIZE");
    const int local = count_in("MPI_LOCALNRANKS");
    if (local > 0) return {Pmi, "PMI_RANK", ranks, local};
    return {Pmi, "PMI_RANK", ranks, gforker ? ranks : tasks_on_slurm_node()};
  }
  if (const int ranks = count_in("OMPI_COMM_WORLD_SIZE"))
    return {OpenMpi, "OMPI_COMM_WORLD_RANK", ranks, std::max(count_in("OMPI_COMM_WORLD_LOCAL_SIZE"), 1)};
  return {};
}

Launcher launcher_of_slurm() {
  // A batch script has a count of tasks too, but is no step of its job.
  const int ranks = count_in("SLURM_STEP_NUM_TASKS");
  if (ranks == 0) return {};
  return {Launcher::Kind::Slurm, "SLURM_PROCID", ranks, tasks_on_slurm_node()};
}

Launcher launcher_of_torch() {
  const int ranks = count_in("WORLD_SIZE");
  if (ranks == 0 && is_set("MASTER_ADDR") && (is_set("WORLD_SIZE") || count_in("RANK") > 0))
    return {Launcher::Kind::Torchrun, "RANK", 2, 1, true};
  if (ranks == 0) return {};
  const std::string_view master = environment_variable("MASTER_ADDR");
  const bool is_loopback = master == "localhost" || master.starts_with("127.");
  return {Launcher::Kind::Torchrun, "RANK", ranks, is_loopback ? ranks : std::max(count_in("LOCAL_WORLD_SIZE"), 1)};
}

/// "gpu03" of "gpu[03-05,09],cpu1".
std::string first_of_host_list(std::string_view list) {
  std::string name;
  while (!list.empty() && list.front() != ',') {
    if (list.front() == '[') {
      name += list.substr(1, list.find_first_of("-,]") - 1);
      list.remove_prefix(std::min(list.find(']'), list.size() - 1));
    } else {
      name += list.front();
    }
    list.remove_prefix(1);
  }
  return name;
}

/// False also for another user's process, which does not show its variables.
bool started_with(int process, std::string_view name) {
  std::ifstream variables(message("/proc/{}/environ", process));
  const std::string prefix = message("{}=", name);
  for (std::string entry; std::getline(variables, entry, '\0');) {
    if (entry.starts_with(prefix)) return true;
  }
  return false;
}

int parent_of(int process) {
  std::ifstream status(message("/proc/{}/status", process));
  int parent = 0;
  for (std::string word; status >> word;) {
    if (word == "PPid:") status >> parent;
  }
  return parent;
}

}  // namespace

std::optional<int> number_in_variable(const char* name) {
  const std::string_view text = environment_variable(name);
  int value = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  return error == std::errc{} && end == text.end() && value >= 0 ? std::optional(value) : std::nullopt;
}

Launcher Launcher::find() {
  const Launcher torch = launcher_of_torch();
  if (torch.kind != Kind::None && is_set("TORCHELASTIC_RUN_ID")) return torch;
  // Scripts often copy another launcher's numbers into torchrun's variables. More ranks mean that they started some.
  if (const Launcher mpi = launcher_of_mpi(); mpi.kind != Kind::None) return torch.ranks > mpi.ranks ? torch : mpi;
  const Launcher slurm = launcher_of_slurm();
  return torch.ranks > slurm.ranks ? torch : slurm;
}

int Launcher::checked_rank() const {
  require(!lacks_size, ErrorKind::Value, "WORLD_SIZE must be the number of ranks, but it is \"{}\"",
          environment_variable("WORLD_SIZE"));
  if (ranks == 1) return 0;
  const std::optional<int> rank = number_in_variable(rank_variable);
  require(rank && *rank < ranks, ErrorKind::Value, "the job has {} ranks, so {} must be from 0 to {}, but it is \"{}\"",
          ranks, rank_variable, ranks - 1, environment_variable(rank_variable));
  return *rank;
}

std::string Launcher::first_host() const {
  const std::string_view master = environment_variable("MASTER_ADDR");
  if (kind == Kind::Torchrun || (kind == Kind::Slurm && !master.empty())) return std::string(master);
  return kind == Kind::Slurm ? first_of_host_list(environment_variable("SLURM_STEP_NODELIST")) : "";
}

int Launcher::process() const {
  int ancestor = getppid();
  while (ancestor > 1 && started_with(ancestor, rank_variable)) ancestor = parent_of(ancestor);
  return ancestor;
}

bool Launcher::inherited(std::string_view name) const { return started_with(process(), name); }

}  // namespace hetu
