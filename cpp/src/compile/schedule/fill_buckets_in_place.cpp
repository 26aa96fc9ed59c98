#include "backend/kernel_support.h"
#include "compile/communication_passes.h"
#include "primitives/distributed/communication.h"

namespace hetu {

void fill_buckets_in_place(Schedule& schedule) {
  std::vector<std::optional<View>> moved(schedule.buffers.size());
  const auto dissolves = [&](const Task& task) {
    if (task.primitive != &kCopy || !keeps_type(*task.source->primitive)) return false;
    const View& member = task.inputs[0];
    const View& place = task.outputs[0];
    const Region& region = schedule.region_of(member);
    std::optional<View>& target = moved[static_cast<size_t>(member.buffer)];
    const bool whole = region.storage == Storage::Arena && region.type.bytes() == member.type.bytes() &&
                       has_layout(member, Layout::RowMajor);
    const Region& bucket = schedule.region_of(place);
    if (target || !whole || bucket.storage != Storage::Arena || bucket.type.bytes() == place.type.bytes()) return false;
    target = place;
    return true;
  };
  for (Task& task : schedule.tasks) {
    if (dissolves(task)) task.primitive = nullptr;
  }
  schedule.remove_dissolved();
  for (Task& task : schedule.tasks) {
    for (std::vector<View>* views : {&task.inputs, &task.outputs}) {
      for (View& view : *views) {
        const std::optional<View>& place = moved[static_cast<size_t>(view.buffer)];
        if (!place) continue;
        view.buffer = place->buffer;
        view.offset += place->offset;
      }
    }
  }
}

}  // namespace hetu
