#include <algorithm>
#include <utility>

#include "backend/kernel_support.h"
#include "compile/passes.h"
#include "primitives/primitives.h"

namespace hetu {
namespace {

struct Use {
  const Task* task;
  View* view;
  std::optional<size_t> input;  ///< None for an output.
};

/// Whether the task would work as well with `box` in the place of `piece`.
bool accepts(const Use& use, const View& piece, const View& box) {
  const Task& task = *use.task;
  if (!use.view->coincides_with(piece) || task.lane != Lane{cpu()}) return false;
  if (!use.input) return is_fused(*task.primitive);
  return task.primitive->kind == PrimitiveKind::Kernel &&
         has_layout(box, cpu_backend().input_layout(*task.primitive, *use.input));
}

}  // namespace

void concatenate_in_place(Schedule& schedule) {
  std::vector<std::vector<Use>> uses(schedule.buffers.size());
  for (Task& task : schedule.tasks) {
    for (size_t i = 0; i < task.inputs.size(); ++i) {
      uses[static_cast<size_t>(task.inputs[i].buffer)].push_back({&task, &task.inputs[i], i});
    }
    for (View& output : task.outputs) uses[static_cast<size_t>(output.buffer)].push_back({&task, &output});
  }
  const auto is_in_arena = [&](const View& view) { return schedule.region_of(view).storage == Storage::Arena; };
  for (Task& task : std::span(schedule.tasks).first(schedule.first_commit)) {
    if (task.primitive != &kConcat || task.lane != Lane{cpu()} || !is_in_arena(task.outputs[0])) continue;
    const std::vector<View> boxes =
        boxes_of_inputs({kConcat, task.source->attributes, nullptr, task.inputs, task.outputs, 1});
    size_t placed = 0;
    for (size_t i = 0; i < boxes.size(); ++i) {
      const View piece = task.inputs[i];
      const View& box = boxes[i];
      std::vector<Use>& of_piece = uses[static_cast<size_t>(piece.buffer)];
      const bool keeps_order =
          piece.coincides_with({piece.type, compact_strides(box.shape(), memory_order(box)), piece.buffer});
      const bool moves = is_in_arena(piece) && schedule.region_of(piece).type == piece.type && keeps_order &&
                         std::ranges::all_of(of_piece, [&](const Use& use) { return accepts(use, piece, box); });
      // A piece is tried once, which keeps the pass linear.
      if (const std::vector<Use> tried = std::exchange(of_piece, {}); moves && !tried.empty()) {
        for (const Use& use : tried) *use.view = box;
        ++placed;
      }
    }
    if (placed == boxes.size()) task.primitive = nullptr;
  }
  schedule.remove_dissolved();
}

}  // namespace hetu
