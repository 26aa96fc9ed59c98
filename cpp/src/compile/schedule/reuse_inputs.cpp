#include <algorithm>
#include <numeric>

#include "compile/passes.h"

namespace hetu {
namespace {

/// Whether the kernel still works if `output` coincides with `input`.
bool tolerates(const Task& task, const View& input) {
  if (task.primitive->may_overwrite == nullptr || !task.members.empty()) return false;
  for (size_t i = 0; i < task.inputs.size(); ++i) {
    const View& other = task.inputs[i];
    if (other.buffer != input.buffer) continue;
    if (!other.coincides_with(input) || !task.primitive->may_overwrite(*task.source, i)) return false;
  }
  return true;
}

}  // namespace

void reuse_inputs(Schedule& schedule) {
  std::vector<size_t> last_read(schedule.buffers.size());
  std::vector<int> writers(schedule.buffers.size());
  for (size_t place = 0; place < schedule.tasks.size(); ++place) {
    for (const View& output : schedule.tasks[place].outputs) ++writers[static_cast<size_t>(output.buffer)];
    for (const View& input : schedule.tasks[place].inputs) last_read[static_cast<size_t>(input.buffer)] = place;
  }
  std::vector<int> renamed(schedule.buffers.size());
  std::iota(renamed.begin(), renamed.end(), 0);

  for (size_t place = 0; place < schedule.tasks.size(); ++place) {
    Task& task = schedule.tasks[place];
    for (View& input : task.inputs) input.buffer = renamed[static_cast<size_t>(input.buffer)];
    for (View& output : task.outputs) {
      // A narrower rule speaks of the first output. A statistic may have an input's type by chance.
      if (&output != task.outputs.data() && task.primitive->may_overwrite != any_input) break;
      const Region& own = schedule.region_of(output);
      const bool is_whole = own.type.bytes() == output.type.bytes() && writers[static_cast<size_t>(output.buffer)] <= 1;
      if (own.storage != Storage::Arena || !is_whole) continue;
      const auto donor = std::ranges::find_if(task.inputs, [&](const View& input) {
        const Region& region = schedule.region_of(input);
        View in_place = output;
        in_place.buffer = input.buffer;
        return region.storage == Storage::Arena && last_read[static_cast<size_t>(input.buffer)] == place &&
               region.type.bytes() == output.type.bytes() && in_place.coincides_with(input) && tolerates(task, input);
      });
      if (donor == task.inputs.end()) continue;
      last_read[static_cast<size_t>(donor->buffer)] = last_read[static_cast<size_t>(output.buffer)];
      renamed[static_cast<size_t>(output.buffer)] = donor->buffer;
      output.buffer = donor->buffer;
    }
  }
}

}  // namespace hetu
