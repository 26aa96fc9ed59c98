#include "comm/launch.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <cstdlib>
#include <cstring>
#include <fstream>

#include "backend/plugin_loader.h"
#include "hetu/core/error.h"

namespace hetu::comm {
namespace {

struct Launcher {
  enum class Kind : uint8_t { None, Pmi, OpenMpi, Slurm, Torch };

  Kind kind = Kind::None;
  int ranks = 1;
  bool one_host = true;
};

Transport* loaded_transport = nullptr;

bool is_set(const char* name) {
  const char* text = std::getenv(name);
  return text != nullptr && *text != '\0';
}

/// 0 unless the variable holds a positive number.
int number_in(const char* name) {
  return is_set(name) ? static_cast<int>(std::clamp(std::strtol(std::getenv(name), nullptr, 10), 0L, 1L << 30)) : 0;
}

// The innermost launcher comes first: within a Slurm job, mpiexec's ranks see Slurm's variables too.
Launcher find_launcher() {
  using enum Launcher::Kind;
  const bool one_node = number_in("SLURM_STEP_NUM_NODES") == 1;
  if (const int ranks = number_in("PMI_SIZE")) {
    // Of MPICH's launchers only gforker, which knows one host, does not count the local ranks.
    const bool gforker = is_set("MPI_APPNUM") && is_set("MPI_UNIVERSE_SIZE");
    const int local = number_in("MPI_LOCALNRANKS");
    return {Pmi, ranks, local > 0 ? local == ranks : gforker || one_node};
  }
  if (const int ranks = number_in("OMPI_COMM_WORLD_SIZE")) {
    return {OpenMpi, ranks, number_in("OMPI_COMM_WORLD_LOCAL_SIZE") == ranks};
  }
  if (is_set("TORCHELASTIC_RUN_ID")) return {Torch, std::max(number_in("WORLD_SIZE"), 1)};
  if (const int ranks = number_in("SLURM_STEP_NUM_TASKS")) return {Slurm, ranks, one_node};
  // A batch script has a count of tasks too, but is no step of its job.
  const bool in_step = is_set("SLURM_STEP_ID") || number_in("SLURM_PROCID") > 0;
  if (const int ranks = number_in("SLURM_NTASKS"); ranks > 0 && in_step) return {Slurm, ranks, one_node};
  return {};
}

std::string quoted_for_shell(const std::string& word) {
  const auto is_plain = [](unsigned char c) { return std::isalnum(c) != 0 || std::strchr("_-+=./:,@%", c) != nullptr; };
  if (!word.empty() && std::ranges::all_of(word, is_plain)) return word;
  std::string quoted = "'";
  for (const char c : word) quoted += c == '\'' ? std::string("'\\''") : std::string(1, c);
  return quoted + "'";
}

std::string own_command() {
  std::ifstream file("/proc/self/cmdline");
  std::string command;
  for (std::string word; std::getline(file, word, '\0');) command += " " + quoted_for_shell(word);
  return command;
}

[[noreturn]] void refuse(const Launcher& launcher) {
  constexpr std::array kNames{"", "a launcher", "Open MPI's mpirun", "srun", "torchrun"};
  const std::string command = message("-n {}{}", launcher.ranks, own_command());
  std::string others;
  if (launcher.kind == Launcher::Kind::Slurm) others = message("\nor:\n  srun --mpi=pmi2 {}", command);
  if (launcher.kind == Launcher::Kind::OpenMpi) {
    others = "\nor build Hetu on Open MPI:\n  pip install . -C cmake.define.HETU_MPI=system";
  }
  fail(
      ErrorKind::Communication,
      "{} started {} processes, but cannot connect those of {}, so each would work alone. Run instead:\n  heturun {}{}",
      kNames[static_cast<size_t>(launcher.kind)], launcher.ranks, loaded_transport->name(), command, others);
}

/// Why MPI cannot be used; empty if it can.
const std::string& load_transport() {
  static const auto* const absence = [] {
    // UCX, which MPI loads, would take over SIGHUP and the signals of crashes.
    setenv("UCX_DEBUG_SIGNO", "0", 0);
    setenv("UCX_ERROR_SIGNALS", "", 0);
    return new std::string(start_plugin(
        plugin_beside_library("libhetu_mpi.so"),
        "this build of Hetu has no MPI. Install it with pip, which brings MPICH, or build it where CMake finds MPI",
        "the MPI plugin cannot be loaded ({}). pip install mpich brings its library; if that lies outside this "
        "Python's lib folder, add its own to LD_LIBRARY_PATH"));
  }();
  return *absence;
}

}  // namespace

void register_transport(Transport* transport) { loaded_transport = transport; }

std::string describe_transport() {
  return load_transport().empty() ? loaded_transport->name() : "unavailable: " + load_transport();
}

Transport& transport_for_launcher() {
  const Launcher launcher = find_launcher();
  if (launcher.one_host) {
    // Otherwise each would listen on every interface.
    setenv("UCX_TLS", "self,sm", 0);
    setenv("NCCL_SOCKET_IFNAME", "lo", 0);
  }
  require(load_transport().empty(), ErrorKind::Communication, "cannot join a job of {} ranks: {}", launcher.ranks,
          load_transport());
  // What is sure to fail is refused here, since MPI might crash or hang over it.
  const bool open_mpi = loaded_transport->name().starts_with("Open MPI");
  const bool connects = open_mpi ? is_set("PMIX_RANK") : is_set("PMI_FD") || is_set("PMI_PORT");
  if (!connects || launcher.kind == Launcher::Kind::Torch) refuse(launcher);
  return *loaded_transport;
}

int launched_rank() { return number_in(is_set("PMI_RANK") ? "PMI_RANK" : "PMIX_RANK"); }

void require_launched_size(int size) {
  if (const Launcher launcher = find_launcher(); launcher.ranks != size) refuse(launcher);
}

std::string own_host() {
  if (is_set("HETU_HOST")) return std::getenv("HETU_HOST");
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

}  // namespace hetu::comm

int hetu::launched_ranks() { return comm::find_launcher().ranks; }
