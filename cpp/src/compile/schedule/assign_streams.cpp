#include <algorithm>

#include "compile/run_order.h"

namespace hetu {
namespace {

constexpr int kNoStep = -1;

/// The latest step of each lane.
using Frontier = std::vector<int>;

}  // namespace

void assign_streams(const Schedule& schedule, Plan& plan) {
  plan.lanes = {Lane{cpu()}};
  for (size_t place = 0; place < plan.steps.size(); ++place) {
    const Lane& lane = schedule.tasks[place].lane;
    plan.steps[place].lane = static_cast<size_t>(std::ranges::find(plan.lanes, lane) - plan.lanes.begin());
    if (plan.steps[place].lane == plan.lanes.size()) plan.lanes.push_back(lane);
  }
  const size_t lanes = plan.lanes.size();
  if (lanes == 1) return;

  std::vector<Frontier> writes(schedule.buffers.size(), Frontier(lanes, kNoStep));
  std::vector<Frontier> touches = writes;
  std::vector<Frontier> awaited(lanes, Frontier(lanes, kNoStep));
  Frontier before_commit(lanes, kNoStep);
  const auto signal_of = [&](Step& step) {
    if (step.signal == Step::kNoEvent) {
      step.signal = static_cast<int>(plan.event_lanes.size());
      plan.event_lanes.push_back(step.lane);
    }
    return step.signal;
  };
  // The host waits for the steps before the first.
  for (size_t place = plan.first_step; place < plan.steps.size(); ++place) {
    const Task& task = schedule.tasks[place];
    Step& step = plan.steps[place];
    // Lane 0 is the calling thread: its steps are over before any later one is queued.
    for (size_t other = 1; other < lanes; ++other) {
      int needed = place >= plan.first_commit ? before_commit[other] : kNoStep;
      for (const View& input : task.inputs) needed = std::max(needed, writes[static_cast<size_t>(input.buffer)][other]);
      for (const View& out : task.outputs) needed = std::max(needed, touches[static_cast<size_t>(out.buffer)][other]);
      if (other == step.lane || needed <= awaited[step.lane][other]) continue;
      awaited[step.lane][other] = needed;
      step.waits.push_back(signal_of(plan.steps[static_cast<size_t>(needed)]));
    }
    for (const View& input : task.inputs)
      touches[static_cast<size_t>(input.buffer)][step.lane] = static_cast<int>(place);
    // A feed may be a view of the very state that the commit writes, and a collective may yet close the gate.
    const bool is_queued = is_device_collective(plan, step);
    if (schedule.reads_feed(task) || (is_queued && place < plan.first_commit))
      before_commit[step.lane] = static_cast<int>(place);
    if (is_queued) signal_of(step);  // for the thread that watches it
    for (const View& output : task.outputs) {
      const auto buffer = static_cast<size_t>(output.buffer);
      touches[buffer][step.lane] = writes[buffer][step.lane] = static_cast<int>(place);
    }
  }
}

}  // namespace hetu
