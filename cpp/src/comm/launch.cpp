#include "comm/launch.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cctype>
#include <cstdlib>
#include <cstring>
#include <fstream>

#include "backend/plugin_loader.h"
#include "comm/pmi_service.h"
#include "core/cores.h"
#include "core/environment.h"

namespace hetu::comm {
namespace {

constexpr const char* kJoinedVariable = "HETU_JOINED";

Transport* loaded_transport = nullptr;
std::atomic<const Launcher*> joined_under{nullptr};

bool has_variable(const char* name) { return !environment_variable(name).empty(); }

/// It differs in a job that a rank starts in turn, whose processes are no mere subprocesses.
std::string describe_launch() {
  std::string text;
  for (const char* name : {"MASTER_PORT", "TORCHELASTIC_RUN_ID", "SLURM_STEP_ID", "PMIX_NAMESPACE"})
    text += message("{},", environment_variable(name));
  return text + std::to_string(launcher_of_job().ranks);
}

bool is_socket(int descriptor) {
  struct stat file{};
  return fstat(descriptor, &file) == 0 && S_ISSOCK(file.st_mode);
}

bool is_open_mpi(const Transport& transport) { return transport.name().starts_with("Open MPI"); }

bool introduces_ranks(const Launcher& launcher, const Transport& transport) {
  if (launcher.kind == Launcher::Kind::Torchrun) return false;
  if (is_open_mpi(transport)) return has_variable("PMIX_RANK");
  return launcher.kind == Launcher::Kind::Pmi && (has_variable("PMI_FD") || has_variable("PMI_PORT"));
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
  constexpr std::array kNames{"", "a launcher", "Open MPI's mpirun", "srun", "torchrun or its like"};
  const std::string command = message("-n {}{}", launcher.ranks, own_command());
  std::string remedy = "heturun " + command;
  if (is_open_mpi(*loaded_transport)) {
    remedy = (launcher.kind == Launcher::Kind::Slurm ? "srun --mpi=pmix " : "mpirun ") + command;
  } else if (launcher.kind == Launcher::Kind::OpenMpi) {
    remedy += "\nor build Hetu on Open MPI:\n  pip install . -C cmake.define.HETU_MPI=system";
  }
  fail(ErrorKind::Communication,
       "{} started {} processes, but cannot connect those of {}, so each would work alone. Run instead:\n  {}",
       kNames[static_cast<size_t>(launcher.kind)], launcher.ranks, loaded_transport->name(), remedy);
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

// Another library, such as mpi4py, may have started MPI long before the program joins its job.
[[maybe_unused]] const bool kHasUnlinked = Launcher::find().ranks > 1 && (unlink_shared_memory(), true);

}  // namespace

void register_transport(Transport* transport) { loaded_transport = transport; }

std::string describe_transport() {
  return load_transport().empty() ? loaded_transport->name() : "unavailable: " + load_transport();
}

Launcher launcher_of_job() { return joined_under != nullptr ? *joined_under : Launcher::find(); }

bool is_subprocess_of_rank() {
  if (environment_variable(kJoinedVariable) == describe_launch()) return true;
  // Before its parent has joined, it still lacks the parent's socket to the launcher.
  const std::optional<int> socket = number_in_variable("PMI_FD");
  return launcher_of_job().kind == Launcher::Kind::Pmi && socket && !is_socket(*socket);
}

Transport& transport_for(const Launcher& launcher) {
  require(load_transport().empty(), ErrorKind::Communication, "cannot join a job of {} ranks: {}", launcher.ranks,
          load_transport());
  Transport& transport = *loaded_transport;
  // What is sure to fail is refused here, since MPI might crash or hang over it.
  const bool can_meet = launcher.kind == Launcher::Kind::Torchrun || launcher.kind == Launcher::Kind::Slurm;
  if (introduces_ranks(launcher, transport)) return transport;
  if (!can_meet || is_open_mpi(transport)) refuse(launcher);
  require(!transport.is_started(), ErrorKind::Communication,
          "another library has started MPI, which under this launcher leaves each process alone. Join Hetu's job "
          "first, as ht.get_rank_size() does, and import mpi4py.MPI after that");
  return transport;
}

Rendezvous* prepare_start(const Launcher& launcher, const Transport& transport) {
  bool one_host = launcher.one_host();
  Rendezvous* rendezvous = nullptr;
  if (!introduces_ranks(launcher, transport)) {
    rendezvous = Rendezvous::join(launcher).release();
    const std::vector<std::string> hosts = rendezvous->all_gather(own_host());
    one_host = std::ranges::count(hosts, hosts.front()) == launcher.ranks;
  }
  joined_under = new Launcher(launcher);
  if (rendezvous != nullptr) serve_pmi(*rendezvous, launcher);
  setenv(kJoinedVariable, describe_launch().c_str(), 1);
  if (one_host) {
    // Otherwise each would listen on every interface.
    setenv("UCX_TLS", "self,sm", 0);
    setenv("NCCL_SOCKET_IFNAME", "lo", 0);
  }
  // Otherwise a waiting rank burns the core that another needs.
  if (share_of_cores(launcher, one_host ? launcher.ranks : launcher.local_ranks) == 0)
    setenv("MPIR_CVAR_ENABLE_HEAVY_YIELD", "1", 0);
  return rendezvous;
}

void require_launched_size(const Launcher& launcher, int size) {
  if (launcher.ranks != size) refuse(launcher);
}

void unlink_shared_memory() {
  std::ifstream mappings("/proc/self/maps");
  for (std::string word; mappings >> word;) {
    if (word.starts_with("/dev/shm/mpich_")) unlink(word.c_str());
  }
}

std::string own_host() {
  if (has_variable("HETU_HOST")) return std::getenv("HETU_HOST");
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

}  // namespace hetu::comm

int hetu::launched_ranks() { return comm::launcher_of_job().ranks; }
