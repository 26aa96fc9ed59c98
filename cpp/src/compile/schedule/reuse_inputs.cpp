#include <algorithm>
#include <numeric>

#include "compile/passes.h"
#include "primitives/communication.h"
#include "primitives/cpu_product.h"
#include "primitives/fused_images.h"
#include "primitives/primitives.h"

namespace hetu {
namespace {

/// Whether the kernel still works if `output` coincides with `input`.
bool tolerates(const Task& task, const View& input) {
  const auto same_buffer = [&](const View& other) { return other.buffer == input.buffer; };
  if (task.primitive == &kMatmul) return !same_buffer(task.inputs[0]) && !same_buffer(task.inputs[1]);
  bool in_order = task.primitive == &kFused || keeps_type(*task.primitive);
  if (task.primitive == &kCpuMatmul) {
    const bool is_gate = task.source->attributes.flag("gated") && same_buffer(task.inputs.back());
    in_order = !same_buffer(task.inputs[0]) && !same_buffer(task.inputs[1]) && !is_gate;
  }
  if (task.primitive == &kTiledConv) in_order = !same_buffer(task.inputs[0]) && !same_buffer(task.inputs[1]);
  if (task.primitive == &kNormalise) in_order = !same_buffer(task.inputs[1]);
  if (task.primitive == &kBatchNormGradient) in_order = task.lane.device.is_cpu() && same_buffer(task.inputs[0]);
  return in_order && std::ranges::all_of(task.inputs, [&](const View& other) {
    return !same_buffer(other) || other.coincides_with(input);
  });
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
