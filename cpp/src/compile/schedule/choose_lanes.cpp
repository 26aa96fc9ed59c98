#include <algorithm>
#include <utility>

#include "compile/communication_passes.h"
#include "compile/run_order.h"
#include "graph/basic_primitives.h"
#include "primitives/distributed/communication.h"

namespace hetu {
namespace {

bool is_move_on_device(const Task& task) {
  return (task.primitive == &kCopy || task.primitive == &kTransfer) && !task.lane.device.is_cpu() &&
         task.lane.role != LaneRole::Communication && task.guard == Guards::kNone;
}

/// A stream of their own would gain nothing, since the kernels wait for all feeds, and the results for all kernels.
void move_on_compute_lane(Task& task) {
  const View& from = task.inputs[0];
  const View& to = task.outputs[0];
  task.lane.role = LaneRole::Compute;
  if (from.dtype() == to.dtype() && has_layout(from, Layout::RowMajor) && has_layout(to, Layout::RowMajor))
    task.primitive = &kTransfer;
}

void sink_results(Schedule& schedule) {
  std::vector<bool> is_read(schedule.buffers.size());
  for (const Task& task : schedule.tasks) {
    for (const View& input : task.inputs) is_read[static_cast<size_t>(input.buffer)] = true;
  }
  const auto hands_over = [&](const Task& task) {
    return is_move_on_device(task) && schedule.region_of(task.outputs[0]).storage == Storage::Result &&
           !is_read[static_cast<size_t>(task.outputs[0].buffer)];
  };
  const size_t first_commit = schedule.first_commit;
  std::vector<Task> results;
  size_t place = 0;
  for (Task& task : std::exchange(schedule.tasks, {})) {
    const bool precedes_commit = place++ < first_commit;
    if (!hands_over(task)) {
      schedule.tasks.push_back(std::move(task));
      continue;
    }
    const Region& region = schedule.region_of(task.inputs[0]);
    const bool may_change = region.in_commit || region.storage == Storage::Derived;
    if (precedes_commit && may_change) task.inputs[0] = schedule.copy(task.inputs[0], Layout::RowMajor, *task.source);
    else if (precedes_commit) --schedule.first_commit;
    move_on_compute_lane(task);
    results.push_back(std::move(task));
  }
  std::ranges::move(results, std::back_inserter(schedule.tasks));
}

}  // namespace

void choose_lanes(Schedule& schedule) {
  // A run that may start anew keeps what it has communicated, which the host can do only once that has arrived.
  const bool learns = std::ranges::any_of(schedule.tasks, [](const Task& task) {
    return task.primitive == &kExpectMessage || task.primitive == &kExpectLengths;
  });
  for (Task& task : schedule.tasks) {
    if (is_move_on_device(task) && schedule.reads_feed(task)) move_on_compute_lane(task);
    if (!learns && is_among_all(*task.primitive)) task.lane.device = task.source->origin.device;
  }
  if (std::ranges::any_of(schedule.tasks, is_move_on_device)) sink_results(schedule);
}

}  // namespace hetu
