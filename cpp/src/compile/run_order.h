// Where the host must stop in a run of a plan, and what it can leave to a device.
#pragma once

#include "compile/passes.h"

namespace hetu {

/// Queues a device's feeds before its kernels and its results after them, all on its compute lane, so that nothing
/// interrupts the kernels. Gives collectives to the device that holds their data.
void choose_lanes(Schedule& schedule);

/// Whether the step is a `DeviceCollective`.
inline bool is_device_collective(const Plan& plan, const Step& step) {
  return step.primitive->communicates && plan.lanes[step.lane].role == LaneRole::Communication &&
         !plan.lanes[step.lane].device.is_cpu();
}

/// Whether the host must see that all has gone well before it queues the commit. If not, nothing can have gone wrong
/// unseen, or the commit is gated on the one fault word that would say so.
bool waits_before_commit(const Plan& plan);

struct RunOrder {
  explicit RunOrder(const Plan& plan);

  bool waits_before_commit = true;

  /// The last position at which the run can be interrupted: the start of the commit, or of the recording that has it.
  size_t point_of_no_return = 0;

  /// All segments and the collectives among them, if those are of one group and can be recorded too.
  std::optional<Segment> with_collectives;
  int64_t collectives = 0;
  size_t collective_bytes = 0;
};

}  // namespace hetu
