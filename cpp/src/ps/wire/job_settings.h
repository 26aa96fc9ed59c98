// What the environment says about a job.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace hetu::ps {

enum class Role : uint8_t { Worker, Server };

/// Of workers, and of servers.
inline constexpr int kMaxMembers = 4096;

inline constexpr size_t kSecretBytes = 32;

struct JobSettings {
  enum class Security : uint8_t {
    OwnUser,  ///< Unix sockets that admit only this user.
    Curve,    ///< TCP, authenticated and encrypted with the job's secret.
    None,     ///< TCP, open to whoever can reach it.
  };

  /// Throws if a variable is missing or wrong, or if the job spans hosts and says nothing of its security.
  static JobSettings from_environment();

  /// Whether any of those variables is set.
  static bool is_in_environment();

  /// Of a job whose scheduler runs in its first worker, on `host`. That is empty if all run on one host. It waits for
  /// the name to resolve, as a pod's does only some time after its start. The counts are left to the caller.
  static JobSettings hosted_at(const std::string& host, int port, const std::string& secret);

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
  std::string secret;  ///< On one host, it can be any text, and only keeps jobs apart.

  /// This is the scheduler's host, but resolves its own name to loopback, as Debian does. Which of its addresses the
  /// other hosts use is then unknown, so its roles listen on all.
  bool listens_everywhere = false;
};

/// Such as "worker 1".
std::string name_of(Role role, int rank);

/// 32 hex digits that nobody can guess.
std::string random_token();
std::string random_secret();

/// The bytes of `HETU_JOB_SECRET`, or none.
std::string secret_in_environment();

/// Throws unless it holds one.
int port_in_variable(const char* name);

}  // namespace hetu::ps
