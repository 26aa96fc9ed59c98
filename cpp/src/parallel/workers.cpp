#include "parallel/workers.h"

#include <algorithm>
#include <numeric>
#include <set>

#include "hetu/core/error.h"

namespace hetu {
namespace {

constexpr int kNoReplica = -1;

/// A name may leave out the other's domain.
bool same_host(const std::string& a, const std::string& b) {
  return a == b || a.starts_with(b + ".") || b.starts_with(a + ".");
}

}  // namespace

std::vector<HostDevice> named_workers(const std::vector<Placement>& placements) {
  std::vector<HostDevice> named;
  for (const Placement& placement : placements) {
    for (const Placement::Member& member : placement.members) {
      for (HostDevice device : member) {
        if (device.host == "localhost") device.host.clear();
        if (std::ranges::count(named, device) == 0) named.push_back(device);
      }
    }
  }
  const auto is_cpu = [](const HostDevice& item) { return item.device.is_cpu(); };
  if (!std::ranges::all_of(named, is_cpu)) std::erase_if(named, is_cpu);
  return named;
}

Workers::Workers(Membership membership)
    : membership_(std::move(membership)), replicas_(membership_.hosts.size()), part_of_(replicas_.size(), 0) {
  std::iota(replicas_.begin(), replicas_.end(), 0);
  parts_ = {replicas_};
}

Workers Workers::as_one(Membership membership) {
  Workers workers(std::move(membership));
  workers.parts_.clear();
  for (int rank = 0; rank < workers.size(); ++rank) {
    workers.replicas_[static_cast<size_t>(rank)] = 0;
    workers.part_of_[static_cast<size_t>(rank)] = workers.parts_.size();
    workers.parts_.push_back({rank});
  }
  return workers;
}

Workers::Workers(Membership membership, const std::vector<Placement>& placements)
    : membership_(std::move(membership)), replicas_(membership_.hosts.size(), kNoReplica), part_of_(replicas_.size()) {
  assign_devices(named_workers(placements));
  for (const Placement& placement : placements) add_parts(placement);
}

const std::string& Workers::host_of(const HostDevice& device) const {
  const std::vector<std::string>& hosts = membership_.hosts;
  if (device.host.empty() || device.host == "localhost") return hosts[static_cast<size_t>(rank())];
  const auto found = std::ranges::find_if(hosts, [&](const std::string& host) { return same_host(host, device.host); });
  if (found != hosts.end()) return *found;
  std::string known;
  for (const std::string& host : std::set(hosts.begin(), hosts.end())) known += (known.empty() ? "" : ", ") + host;
  fail(ErrorKind::Device, "{} is on another host, where this job has no worker. Its hosts are: {}", device, known);
}

void Workers::assign_devices(const std::vector<HostDevice>& named) {
  std::set<std::pair<std::string, int>> unassigned;
  for (const HostDevice& device : named) unassigned.emplace(host_of(device), device.device.index);
  const Placement all = Placement::replicas(named);
  require(std::ssize(unassigned) == size(), ErrorKind::Device,
          "the graph names the {} workers {}, but the job has {}. Start it with heturun -n {}", unassigned.size(), all,
          size(), unassigned.size());
  for (const std::string& host : membership_.hosts) {
    const auto next = unassigned.lower_bound({host, 0});
    require(next != unassigned.end() && next->first == host, ErrorKind::Device,
            "the job has {} workers on {}, but the graph names fewer there: {}",
            std::ranges::count(membership_.hosts, host), host, all);
    devices_.push_back({named.front().device.kind, next->second});
    unassigned.erase(next);
  }
}

int Workers::rank_of(const HostDevice& device) const {
  const std::string& host = host_of(device);
  for (size_t rank = 0; rank < devices_.size(); ++rank) {
    if (devices_[rank] == device.device && membership_.hosts[rank] == host) return static_cast<int>(rank);
  }
  fail(ErrorKind::Device, "{} is none of the workers that the executor was made with", device);
}

std::vector<ProcessGroup> Workers::members(const Placement& placement) const {
  std::vector<ProcessGroup> teams;
  std::set<int> seen;
  for (const Placement::Member& member : placement.members) {
    ProcessGroup ranks;
    for (const HostDevice& device : member) {
      if (!is_worker(device)) continue;
      ranks.push_back(rank_of(device));
      require(seen.insert(ranks.back()).second, ErrorKind::Device, "{} names {} twice", placement, device);
    }
    if (!ranks.empty()) teams.push_back(std::move(ranks));
  }
  return teams;
}

void Workers::add_parts(const Placement& placement) {
  const std::vector<ProcessGroup> teams = members(placement);
  if (teams.empty()) return;
  require(parts_.empty() || parts_.front().size() == teams.size(), ErrorKind::Device,
          "{} has {} replica(s), but another stage has {}. All stages need equally many", placement, teams.size(),
          parts_.empty() ? 0 : parts_.front().size());
  for (size_t place = 0; place < teams.front().size(); ++place) {
    ProcessGroup part;
    for (const ProcessGroup& team : teams) {
      require(team.size() == teams.front().size(), ErrorKind::Device, "the replicas of {} differ in size", placement);
      part.push_back(team[place]);
    }
    if (std::ranges::count(parts_, part) > 0) continue;
    for (size_t replica = 0; replica < part.size(); ++replica) {
      const auto rank = static_cast<size_t>(part[replica]);
      require(
          replicas_[rank] == kNoReplica, ErrorKind::Device,
          "{} pairs its devices otherwise than another stage does. A worker belongs to one replica, and has the same "
          "counterparts in every stage",
          placement);
      replicas_[rank] = static_cast<int>(replica);
      part_of_[rank] = parts_.size();
    }
    parts_.push_back(std::move(part));
  }
}

int Workers::local_rank() const {
  const auto own = membership_.hosts.begin() + rank();
  return static_cast<int>(std::count(membership_.hosts.begin(), own, *own));
}

std::optional<Device> Workers::device() const {
  return placed() ? std::optional(devices_[static_cast<size_t>(rank())]) : std::nullopt;
}

ProcessGroup Workers::own_replica() const {
  ProcessGroup ranks;
  for (const ProcessGroup& part : parts_) ranks.push_back(part[static_cast<size_t>(replica())]);
  std::ranges::sort(ranks);
  return ranks;
}

ProcessGroup Workers::team(const Placement& placement) const {
  if (!placed()) return {rank()};
  const std::vector<ProcessGroup> teams = members(placement);
  if (teams.empty()) return {};
  require(std::ssize(teams) == replica_count(), ErrorKind::Device, "{} has {} replica(s), but the executor has {}",
          placement, teams.size(), replica_count());
  return teams[static_cast<size_t>(replica())];
}

bool Workers::names_server(const Placement& placement) const {
  return placed() && std::ranges::any_of(placement.members, [&](const Placement::Member& member) {
    return member.size() == 1 && !is_worker(member.front());
  });
}

}  // namespace hetu
