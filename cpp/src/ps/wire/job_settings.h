// What the environment says about a job.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace hetu::ps {

enum class Role : uint8_t { Worker, Server };

/// Of workers, and of servers.
inline constexpr int kMaxMembers = 1000;

struct JobSettings {
  enum class Security : uint8_t {
    OwnUser,  ///< Unix sockets that admit only this user.
    Curve,    ///< TCP, authenticated and encrypted with the job's secret.
    None,     ///< TCP, open to whoever can reach it.
  };

  /// Throws if a variable is missing or wrong, or if the job spans hosts and says nothing of its security.
  static JobSettings from_environment();

  int count(Role role) const { return role == Role::Worker ? workers : servers; }
  std::string scheduler_endpoint() const;

  /// Where the scheduler should listen, and where a server of this host should.
  std::string endpoint_for_scheduler() const;
  std::string endpoint_for_server() const;

  /// Where this process finds a server that says it listens at `endpoint`.
  std::string route_to(const std::string& endpoint) const;

  /// The rank that the launcher gave this process, if any.
  static std::optional<int> wanted_rank(Role role);

  int workers = 0;
  int servers = 0;
  Security security = Security::OwnUser;
  std::string address;  ///< The scheduler's, in digits.
  int port = 0;
  std::string secret;  ///< 32 bytes.

  /// This is the scheduler's host, but resolves its own name to loopback, as Debian does. Which of its addresses the
  /// other hosts use is then unknown, so its roles listen on all.
  bool listens_everywhere = false;
};

/// Such as "worker 1".
std::string name_of(Role role, int rank);

/// 32 hex digits that nobody can guess.
std::string random_token();

}  // namespace hetu::ps
