#include <algorithm>
#include <functional>
#include <map>
#include <set>
#include <utility>

#include "compile/passes.h"
#include "graph/operator.h"

namespace hetu {

void order_commit(Schedule& schedule) {
  std::vector<std::vector<int>> writes(schedule.buffers.size());  // the guard of each
  const auto is_state = [&](const View& view) { return schedule.region_of(view).storage == Storage::State; };
  const auto is_written = [&](const View& view) { return !writes[static_cast<size_t>(view.buffer)].empty(); };

  std::vector<Task> commit;
  std::map<int, std::set<size_t>> sources;  // by buffer: the tasks of the commit that its new value follows from
  for (Task& task : std::exchange(schedule.tasks, {})) {
    const bool commits = std::ranges::any_of(task.outputs, is_state) ||
                         std::ranges::any_of(task.inputs, [&](const View& v) { return !is_state(v) && is_written(v); });
    if (!commits) {
      schedule.tasks.push_back(std::move(task));
      continue;
    }
    std::set<size_t> earlier{commit.size()};
    for (const View& input : task.inputs) {
      if (!is_state(input) && is_written(input))
        earlier.insert(sources[input.buffer].begin(), sources[input.buffer].end());
    }
    for (const View& output : task.outputs) {
      if (std::ranges::any_of(task.outputs, std::not_fn(is_state)) || earlier.size() > 1)
        sources[output.buffer].insert(earlier.begin(), earlier.end());
      std::vector<int>& guards = writes[static_cast<size_t>(output.buffer)];
      require(!is_state(output) ||
                  std::ranges::all_of(guards, [&](int other) { return schedule.guards.exclude(task.guard, other); }),
              ErrorKind::Value, "{}: {} is updated twice in one run. Put the two updates in separate groups",
              *task.source->origin.node, *schedule.region_of(output).node);
      guards.push_back(task.guard);
      schedule.region_of(output).in_commit = is_state(output);
    }
    commit.push_back(std::move(task));
  }

  // A task may read a state that is being written only where it writes that very element itself, or where the write
  // waits for its result. Other such inputs are copied while nothing has been written. A run does so for a feed that
  // turns out to be a view of one.
  for (size_t place = 0; place < commit.size(); ++place) {
    Task& task = commit[place];
    for (View& input : task.inputs) {
      const bool own = std::ranges::any_of(task.outputs, [&](const View& out) { return out.coincides_with(input); });
      Region& region = schedule.region_of(input);
      region.in_commit |= region.storage == Storage::Feed;
      if (!is_state(input) || !is_written(input) || own) continue;
      const auto writes_it = [&](const View& out) { return out.buffer == input.buffer; };
      if (sources[input.buffer].contains(place) && std::ranges::none_of(task.outputs, writes_it)) continue;
      const View whole{region.type, dense_strides(region.type.shape), input.buffer};
      input.buffer = schedule.copy(whole, Layout::RowMajor, *task.source).buffer;
    }
  }
  schedule.first_commit = schedule.tasks.size();
  std::ranges::move(commit, std::back_inserter(schedule.tasks));
}

}  // namespace hetu
