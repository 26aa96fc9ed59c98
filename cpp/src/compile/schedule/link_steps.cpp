#include <algorithm>
#include <utility>

#include "compile/passes.h"

namespace hetu {

void link_steps(const Schedule& schedule, Plan& plan) {
  constexpr size_t kNobody = SIZE_MAX;
  std::vector<size_t> last_writers(schedule.buffers.size(), kNobody);
  std::vector<size_t> last_followers(schedule.tasks.size(), kNobody);
  for (size_t step = 0; step < schedule.tasks.size(); ++step) {
    const auto follow = [&](const View& view) {
      const size_t writer = last_writers[static_cast<size_t>(view.buffer)];
      if (writer != kNobody && std::exchange(last_followers[writer], step) != step)
        plan.edges.emplace_back(writer, step);
    };
    const Task& task = schedule.tasks[step];
    std::ranges::for_each(task.inputs, follow);
    // Steps that each write a part of one buffer form a chain, whose end the readers follow.
    std::ranges::for_each(task.outputs, follow);
    for (const View& output : task.outputs) last_writers[static_cast<size_t>(output.buffer)] = step;
  }
}

}  // namespace hetu
