#include <algorithm>

#include "compile/passes.h"
#include "compile/schedule/renew_copies.h"
#include "primitives/primitives.h"

namespace hetu {
namespace {

// How much larger than its sources a value may be, and still be kept. Winograd's filters are four times their size.
constexpr size_t kMaxGrowth = 8;

}  // namespace

void hoist_invariants(Schedule& schedule) {
  // For each buffer that cannot change, the bytes of state that it stems from.
  std::vector<std::optional<size_t>> sources(schedule.buffers.size());
  const auto sources_of = [&](const View& view) -> auto& { return sources[static_cast<size_t>(view.buffer)]; };
  for (size_t buffer = 0; buffer < sources.size(); ++buffer) {
    const Region& region = schedule.buffers[buffer].region;
    if (region.storage == Storage::Constant) sources[buffer] = 0;
    if (region.storage == Storage::State) sources[buffer] = region.type.bytes();
  }
  for (const Task& task : std::span(schedule.tasks).subspan(schedule.first_commit)) {
    for (const View& output : task.outputs) sources_of(output).reset();
  }

  // What is kept is shared, so no other task may write a part of it.
  std::vector<int> writers(schedule.buffers.size());
  for (const Task& task : schedule.tasks) {
    for (const View& output : task.outputs) ++writers[static_cast<size_t>(output.buffer)];
  }

  const auto is_invariant = [&](const Task& task) {
    const Primitive& primitive = *task.primitive;
    const bool pads = &primitive == &kEmbed && !task.lane.device.is_cpu();
    if ((primitive.kind != PrimitiveKind::Kernel && !pads) || primitive.effect || primitive.flops != nullptr ||
        primitive.explain_fault != nullptr || task.guard != Guards::kNone) {
      return false;
    }
    size_t bytes = 0;
    for (const View& input : task.inputs) {
      if (!sources_of(input)) return false;
      bytes = std::max(bytes, *sources_of(input));
    }
    const bool kept = std::ranges::all_of(task.outputs, [&](const View& output) {
      return schedule.region_of(output).storage == Storage::Arena && output.type.bytes() <= kMaxGrowth * bytes &&
             writers[static_cast<size_t>(output.buffer)] == 1;
    });
    for (size_t i = 0; kept && i < task.outputs.size(); ++i) sources_of(task.outputs[i]) = bytes;
    return kept;
  };
  std::vector<Task> hoisted;
  std::vector<Task> rest;
  rest.reserve(schedule.tasks.size());
  for (Task& task : schedule.tasks) (is_invariant(task) ? hoisted : rest).push_back(std::move(task));
  for (const Task& task : rest) {
    for (const View& input : task.inputs) {
      Storage& storage = schedule.region_of(input).storage;
      if (storage == Storage::Arena && sources_of(input)) storage = Storage::Derived;
    }
  }
  schedule.first_step = hoisted.size();
  std::ranges::move(rest, std::back_inserter(hoisted));
  schedule.tasks = std::move(hoisted);
  renew_copies(schedule, kMaxGrowth);
}

}  // namespace hetu
