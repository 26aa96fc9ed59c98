// A rendezvous is a job with no servers, whose scheduler runs in rank 0.
#include "backend/rendezvous.h"

#include <algorithm>

#include "core/environment.h"
#include "ps/hosted_roles.h"
#include "ps/wire/member.h"

namespace hetu {
namespace {

// The ports lie below those that the kernel hands out. None is MASTER_PORT itself, which torchrun's store may hold, or
// the program's own torch.distributed.
constexpr int kFirstPort = 14000;
constexpr int kPorts = 10000;
constexpr int kDefaultMasterPort = 29500;
constexpr int kStepsOfSlurmJob = 97;

/// What tells this job from others on its hosts.
int64_t number_of_job(const Launcher& launcher) {
  if (launcher.kind == Launcher::Kind::Slurm) {
    return int64_t{number_in_variable("SLURM_JOB_ID").value_or(0)} * kStepsOfSlurmJob +
           number_in_variable("SLURM_STEP_ID").value_or(0);
  }
  return environment_variable("MASTER_PORT").empty() ? kDefaultMasterPort : ps::port_in_variable("MASTER_PORT");
}

int port_for(const Launcher& launcher) {
  if (!environment_variable("HETU_PORT").empty()) return ps::port_in_variable("HETU_PORT");
  return kFirstPort + static_cast<int>(number_of_job(launcher) % kPorts);
}

/// The user's own, or else torchrun's id of the job, if it has one.
std::string secret_of_launch() {
  std::string secret = ps::secret_in_environment();
  const std::string_view id = environment_variable("TORCHELASTIC_RUN_ID");
  if (!secret.empty() || id.empty() || id == "none") return secret;
  secret.resize(ps::kSecretBytes);
  // The cipher ignores some bits of a key's first and last byte.
  for (size_t i = 0; i < id.size(); ++i) {
    char& byte = secret[1 + i % (ps::kSecretBytes - 2)];
    byte = static_cast<char>(byte * 31 + id[i]);
  }
  return secret;
}

ps::JobSettings settings_of_rendezvous(const Launcher& launcher) {
  const std::string host = launcher.one_host() ? "" : launcher.first_host();
  require(launcher.one_host() || !host.empty(), ErrorKind::Value,
          "MASTER_ADDR is not set. It must name the host of rank 0");
  require(launcher.ranks <= ps::kMaxMembers, ErrorKind::Value, "the job has {} ranks, but may have at most {}",
          launcher.ranks, ps::kMaxMembers);
  ps::JobSettings job = ps::JobSettings::hosted_at(host, port_for(launcher), secret_of_launch());
  job.workers = launcher.ranks;
  if (host.empty()) job.secret += std::to_string(number_of_job(launcher));
  return job;
}

class SchedulerRendezvous final : public Rendezvous {
 public:
  SchedulerRendezvous(const ps::JobSettings& job, int rank)
      : hosted_(job, rank == 0, false), network_(job), member_(network_, ps::Role::Worker, rank, "", [] {}) {
    require(member_.await_start().rank == rank, ErrorKind::Communication, "another process has come as rank {}", rank);
    token_ = member_.await_start().token;
  }

  std::string token() const override { return token_; }
  std::vector<std::string> all_gather(const std::string& text) override { return member_.meet(text); }
  std::optional<Error> failure() const override { return member_.failure(); }

  void leave() override {
    member_.finish();
    hosted_.await_end();
  }

 private:
  ps::HostedRoles hosted_;
  ps::Network network_;
  ps::Member member_;
  std::string token_;
};

}  // namespace

std::unique_ptr<Rendezvous> Rendezvous::join(const Launcher& launcher) {
  const int rank = launcher.checked_rank();
  const ps::JobSettings job = settings_of_rendezvous(launcher);
  try {
    auto rendezvous = std::make_unique<SchedulerRendezvous>(job, rank);
    const std::string own = std::to_string(number_of_job(launcher));
    require(std::ranges::count(rendezvous->all_gather(own), own) == launcher.ranks, ErrorKind::Communication,
            "the ranks of two jobs have met. Give one of them another HETU_PORT");
    return rendezvous;
  } catch (const Error& error) {
    const std::string place = launcher.one_host() ? "on this host alone, as MASTER_ADDR or the launcher's counts say"
                                                  : message("at {}, port {}", launcher.first_host(), job.port);
    fail(error.kind(),
         "rank {} of {} cannot join its job: {}. Rank 0 is the scheduler of that meeting, which is {}. Check that each "
         "rank is started once, with the same MASTER_ADDR, MASTER_PORT and secret, that no other job has that port, "
         "and that no subprocess joins before its parent",
         rank, launcher.ranks, error.what(), place);
  }
}

}  // namespace hetu
