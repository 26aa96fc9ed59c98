#include <algorithm>

#include "compile/passes.h"

namespace hetu {

void hoist_feeds(Schedule& schedule) {
  std::ranges::stable_partition(schedule.tasks, [&](const Task& task) {
    return !task.lane.device.is_cpu() && task.guard == Guards::kNone && task.inputs.size() == 1 &&
           schedule.reads_feed(task);
  });
}

}  // namespace hetu
