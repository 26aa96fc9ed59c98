#include "hetu/graph/placement.h"

#include <algorithm>
#include <list>
#include <mutex>

#include "hetu/core/error.h"
#include "hetu/graph/node.h"

namespace hetu {
namespace {

// A program has few placements and many nodes.
const Placement* interned(const Placement& placement) {
  static std::mutex mutex;
  static auto* const known = new std::list<Placement>;
  const std::scoped_lock lock(mutex);
  const auto found = std::ranges::find(*known, placement);
  return found != known->end() ? &*found : &known->emplace_back(placement);
}

}  // namespace

std::string HostDevice::str() const { return host.empty() ? device.str() : message("{}:{}", host, device); }

Placement Placement::replicas(const std::vector<HostDevice>& devices) {
  Placement placement;
  for (const HostDevice& device : devices) placement.members.push_back({device});
  return placement;
}

std::string Placement::str() const {
  std::string text;
  for (const Member& member : members) {
    std::string devices;
    for (const HostDevice& device : member) devices += message("{}{}", devices.empty() ? "" : ", ", device);
    text += (text.empty() ? "" : ", ") + (member.size() > 1 ? message("({})", devices) : devices);
  }
  return message("[{}]", text);
}

Site::Site(const Placement& placement, std::source_location where) : Site(Site(where).on(placement)) {}

Site Site::on(const Placement& placement) const {
  require(!placement.members.empty() && std::ranges::none_of(placement.members, &Placement::Member::empty),
          ErrorKind::Value, "{}: the placement {} needs a member, and a device in each", *this, placement);
  Placement normal = placement;
  for (Placement::Member& member : normal.members) {
    for (HostDevice& device : member) device.host = device.host == "localhost" ? "" : device.host;
  }
  const HostDevice& first = normal.members.front().front();
  const bool local = normal.members.size() == 1 && normal.members.front().size() == 1 && first.host.empty();
  Site site = *this;
  site.device = local ? std::optional(first.device) : std::nullopt;
  site.placement = local ? nullptr : interned(normal);
  return site;
}

}  // namespace hetu
