// A scheduler and servers that run within the workers' processes, for launchers that start only workers.
#pragma once

#include <thread>

#include "ps/server/scheduler.h"

namespace hetu::ps {

class HostedRoles {
 public:
  /// Throws if the scheduler cannot listen. It does not wait for anyone to join.
  HostedRoles(const JobSettings& job, bool has_scheduler, bool has_server);
  HostedRoles(const HostedRoles&) = delete;
  HostedRoles& operator=(const HostedRoles&) = delete;
  ~HostedRoles();

  /// Call it when the job has ended, well or not, so that the others hear of that before this process exits.
  void await_end();

 private:
  std::optional<Scheduler> scheduler_;
  std::thread server_;
};

/// The ranks of the launched job agree on a server on each of their hosts. The first rank of a host is to run it.
JobSettings agree_on_hosted_servers();

}  // namespace hetu::ps
