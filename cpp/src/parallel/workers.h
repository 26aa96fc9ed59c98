// Which process of a job stands for which device.
#pragma once

#include <optional>

#include "hetu/graph/placement.h"
#include "parallel/mesh.h"

namespace hetu {

/// This process among the workers of its job.
struct Membership {
  int rank = 0;
  std::vector<std::string> hosts{""};  ///< Of each rank.
};

/// The devices that some placements name as workers. Beside GPUs, CPUs are none.
std::vector<HostDevice> named_workers(const std::vector<Placement>& placements);

/// The workers form a table: each belongs to one replica, in which it has a part that some worker of each other
/// replica has too.
class Workers {
 public:
  /// Each worker is a replica.
  explicit Workers(Membership membership);

  /// All workers are one replica, and run one program together.
  static Workers as_one(Membership membership);

  /// On each host, local rank k takes the k-th smallest of the devices that are named there.
  Workers(Membership membership, const std::vector<Placement>& placements);

  int rank() const { return membership_.rank; }
  int size() const { return static_cast<int>(membership_.hosts.size()); }
  int local_rank() const;
  int replica() const { return replica_of(rank()); }
  int replica_of(int rank) const { return replicas_[static_cast<size_t>(rank)]; }
  int replica_count() const { return static_cast<int>(peers(rank()).size()); }

  /// Whether placements, and not an explicit mode, made the table.
  bool placed() const { return !devices_.empty(); }

  /// The device that the placements give this process.
  std::optional<Device> device() const;

  /// Those that have the part of `rank`, by replica.
  const ProcessGroup& peers(int rank) const { return parts_[part_of_[static_cast<size_t>(rank)]]; }

  /// All of this process's replica.
  ProcessGroup own_replica() const;

  /// The workers of `placement` in this process's replica; none if it names only host memory or servers.
  ProcessGroup team(const Placement& placement) const;

  /// Whether it names a CPU beside workers that are GPUs.
  bool names_server(const Placement& placement) const;

 private:
  bool is_worker(const HostDevice& device) const { return device.device.kind == devices_.front().kind; }
  const std::string& host_of(const HostDevice& device) const;
  int rank_of(const HostDevice& device) const;
  std::vector<ProcessGroup> members(const Placement& placement) const;
  void assign_devices(const std::vector<HostDevice>& named);
  void add_parts(const Placement& placement);

  Membership membership_;
  std::vector<Device> devices_;  // by rank, like the next two
  std::vector<int> replicas_;
  std::vector<size_t> part_of_;
  std::vector<ProcessGroup> parts_;
};

}  // namespace hetu
