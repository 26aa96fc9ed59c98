#pragma once

#include <string>
#include <vector>

#include "hetu/core/device.h"

namespace hetu {

/// A device of any host.
struct HostDevice {
  HostDevice(Device device, std::string host = "") : device(device), host(std::move(host)) {}

  bool operator==(const HostDevice&) const = default;
  std::string str() const;

  Device device;
  std::string host;  ///< Empty or "localhost" for the host of this process.
};

/// Where a node runs in a job of several processes: what `ht.context` takes.
///
/// Each member is a replica that works on data of its own, and a member of several devices divides that work among
/// them. Beside GPUs a CPU stands for the parameter servers; otherwise `cpu(i)` is its host's i-th worker.
struct Placement {
  using Member = std::vector<HostDevice>;

  /// A replica on each device.
  static Placement replicas(const std::vector<HostDevice>& devices);

  /// One replica on all of them.
  static Placement tuple(const std::vector<HostDevice>& devices) { return {{devices}}; }

  bool operator==(const Placement&) const = default;
  std::string str() const;

  std::vector<Member> members;
};

}  // namespace hetu
