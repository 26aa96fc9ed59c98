// The primitives of primitives/distributed/communication.h are the same for every device, so no back end lists them.
#pragma once

#include "backend/backend.h"
#include "backend/meeting.h"
#include "core/driver.h"

namespace hetu {

/// A kernel for the host that blocks until the data, on the device of `source`, has moved.
std::unique_ptr<Kernel> prepare_communication(const KernelSpec& spec, const Instruction& source);

/// The kernel of a collective on a GPU's memory. A launch with no stream meets the other members and blocks, like any
/// other. One with a stream goes the way that `meet` has chosen. If it is queued and any member's fault word is set, it
/// records its own step in those of the others, which closes their gates too.
class DeviceCollective : public Kernel {
 public:
  /// Waits for the other members' hosts, and not for any device. The first collective of a step may speak for all.
  virtual Route meet(SharedStep* step) const = 0;

  /// Follows the route `Record`. Null unless all members have brought a recording.
  virtual std::unique_ptr<Recording> share(std::unique_ptr<Recording> own) const = 0;

  /// Waits, within the job's deadline, for an event that follows a queued launch. Gives up if it throws.
  virtual void await(Event& done, size_t bytes) const = 0;

  /// For a job that has failed: makes all queued collectives end, and close their gates.
  virtual void give_up() const = 0;

  /// Throws the error of the member whose fault it has recorded.
  virtual void blame_member() const = 0;
};

}  // namespace hetu
