#include <algorithm>
#include <utility>

#include "compile/run_order.h"
#include "primitives/distributed/communication.h"

namespace hetu {
namespace {

constexpr int kNoStep = -1;

/// The latest step of each lane.
using Frontier = std::vector<int>;

/// Keeps communication close to the arithmetic, so that the memory of what travels can be used again: a reduction's
/// terms are gone before those of the next but one are made, and a weight is not gathered sooner than it was put.
class Pacing {
 public:
  explicit Pacing(size_t lanes) : latest_(lanes, kNoStep), shrinking_(lanes, kNoStep), due_(lanes, kNoStep) {}

  /// The step of lane `other` that `task` must wait for.
  int needed(const Task& task, const Lane& other, size_t number) const {
    if (task.lane.role == LaneRole::Compute) return due_[number];
    return other == Lane{task.lane.device} && task.source->attributes.has("of_weights") ? latest_[number] : kNoStep;
  }

  void add(const Task& task, size_t lane, int place) {
    latest_[lane] = place;
    if (task.primitive == &kReduceScatter || task.primitive == &kSend)
      due_[lane] = std::exchange(shrinking_[lane], place);
  }

 private:
  Frontier latest_;
  Frontier shrinking_;
  Frontier due_;
};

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
  Pacing pacing(lanes);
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
      needed = std::max(needed, pacing.needed(task, plan.lanes[other], other));
      for (const View& input : task.inputs) needed = std::max(needed, writes[static_cast<size_t>(input.buffer)][other]);
      for (const View& out : task.outputs) needed = std::max(needed, touches[static_cast<size_t>(out.buffer)][other]);
      if (other == step.lane || needed <= awaited[step.lane][other]) continue;
      awaited[step.lane][other] = needed;
      step.waits.push_back(signal_of(plan.steps[static_cast<size_t>(needed)]));
    }
    for (const View& input : task.inputs)
      touches[static_cast<size_t>(input.buffer)][step.lane] = static_cast<int>(place);
    pacing.add(task, step.lane, static_cast<int>(place));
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
