#include <algorithm>
#include <utility>

#include "compile/passes.h"

namespace hetu {
namespace {

/// Whether the task only rewrites state and its copies, and needs no strides. Such tasks may run in any order.
bool is_plain_update(const Schedule& schedule, const Task& task) {
  const auto is_state = [&](const View& output) { return schedule.region_of(output).in_commit; };
  const auto is_strided = [&](const View& view) { return reading_of(view, task.outputs[0]) == Reading::Strided; };
  return task.primitive == &kFused && std::ranges::all_of(task.outputs, is_state) &&
         std::ranges::none_of(task.inputs, is_strided) && std::ranges::none_of(task.outputs, is_strided);
}

bool can_join(const Task& batch, const Task& task) {
  if (batch.lane != task.lane || batch.guard != task.guard || *batch.source->program != *task.source->program)
    return false;
  for (size_t i = 0; i < task.inputs.size(); ++i) {
    const View& theirs = batch.inputs[i];
    const View& own = task.inputs[i];
    if (theirs.dtype() != own.dtype() || reading_of(theirs, batch.outputs[0]) != reading_of(own, task.outputs[0]))
      return false;
  }
  return std::ranges::equal(std::span(batch.outputs).first(task.outputs.size()), task.outputs, {}, &View::dtype,
                            &View::dtype);
}

}  // namespace

void batch_updates(Schedule& schedule) {
  std::vector<Task> batches;
  std::vector<Task> tasks = std::exchange(schedule.tasks, {});
  for (Task& task : tasks) {
    if (!is_plain_update(schedule, task)) {
      schedule.tasks.push_back(std::move(task));
      continue;
    }
    const auto batch = std::ranges::find_if(batches, [&](const Task& other) { return can_join(other, task); });
    if (batch == batches.end()) {
      batches.push_back(std::move(task));
      continue;
    }
    batch->inputs.insert(batch->inputs.end(), task.inputs.begin(), task.inputs.end());
    batch->outputs.insert(batch->outputs.end(), task.outputs.begin(), task.outputs.end());
  }
  std::ranges::move(batches, std::back_inserter(schedule.tasks));
}

}  // namespace hetu
