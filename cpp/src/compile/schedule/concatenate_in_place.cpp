#include <algorithm>
#include <utility>

#include "backend/kernel_support.h"
#include "compile/passes.h"
#include "primitives/primitives.h"

namespace hetu {
namespace {

struct BufferUse {
  const Task* task;
  View* view;
  size_t operand;
  bool is_input;
};

/// Where the views of a buffer lie once `piece`, which is all of it, has become `box`.
class Relocation {
 public:
  Relocation(const View& piece, const View& box)
      : piece_(piece), box_(box), axes_(piece.shape(), memory_order(piece), {piece.strides, box.strides}) {}

  /// None if no strides describe it.
  std::optional<View> operator()(const View& view) const {
    if (view.coincides_with(piece_)) return box_;
    // A place in the buffer has a digit for each of the merged axes, and a view must never carry from one to the next.
    const Shape& before = axes_.strides[0];
    const Shape& after = axes_.strides[1];
    if (before.back() != 1) return std::nullopt;
    View moved{view.type, view.strides, box_.buffer, box_.offset};
    Shape lowest;
    for (int digit = 0; digit < before.rank(); ++digit) {
      lowest.push_back(view.offset / before[digit] % axes_.extents[digit]);
      moved.offset += lowest.back() * after[digit];
    }
    Shape highest = lowest;
    for (int axis = 0; axis < view.shape().rank(); ++axis) {
      const int64_t stride = view.strides[axis];
      if (view.shape()[axis] <= 1 || stride == 0) continue;
      int digit = 0;
      while (before[digit] > std::abs(stride)) ++digit;
      const int64_t step = stride / before[digit];
      (step < 0 ? lowest : highest)[digit] += step * (view.shape()[axis] - 1);
      if (stride % before[digit] != 0 || lowest[digit] < 0 || highest[digit] >= axes_.extents[digit])
        return std::nullopt;
      moved.strides[axis] = step * after[digit];
    }
    return moved;
  }

  /// Whether the runs of neighbouring elements stay so, and start on multiples of 16 bytes.
  bool keeps_vectors() const {
    const Shape& after = axes_.strides[1];
    const auto is_aligned = [&](int64_t elements) {
      return elements * static_cast<int64_t>(size_of(box_.dtype())) % 16 == 0;
    };
    return after.back() == 1 && is_aligned(box_.offset) && std::all_of(after.begin(), after.end() - 1, is_aligned);
  }

  bool keeps_order() const {
    return piece_.coincides_with({piece_.type, compact_strides(box_.shape(), memory_order(box_)), piece_.buffer});
  }

 private:
  View piece_;
  View box_;
  MergedAxes axes_;
};

bool cpu_accepts(const BufferUse& use, const View& piece, const View& box) {
  const Task& task = *use.task;
  if (task.primitive == nullptr || !use.view->coincides_with(piece)) return false;
  if (!use.is_input) {
    return is_fused(*task.primitive) || (cpu_backend().has_kernel(*task.primitive) && has_layout(box, Layout::Rows) &&
                                         cpu_backend().output_layout(*task.primitive, use.operand) == Layout::Rows);
  }
  return task.primitive->kind == PrimitiveKind::Kernel &&
         has_layout(box, cpu_backend().input_layout(*task.primitive, use.operand));
}

/// A device's kernel has to have said that it is as good with gaps. Libraries take no input between their outputs.
bool device_accepts(const BufferUse& use, const View& moved) {
  const Task& task = *use.task;
  if (task.primitive == nullptr) return true;
  const Backend& backend = backend_for(task.lane.device);
  const std::vector<View>& opposite = use.is_input ? task.outputs : task.inputs;
  if (!backend.has_kernel(*task.primitive) || std::ranges::count(opposite, moved.buffer, &View::buffer) > 0)
    return false;
  if (moved.coincides_with({moved.type, use.view->strides, moved.buffer, moved.offset})) return true;
  const Layout layout = use.is_input ? backend.input_layout(*task.primitive, use.operand)
                                     : backend.output_layout(*task.primitive, use.operand);
  return layout == Layout::Strided || (layout == Layout::EvenMatrices && has_layout(moved, layout));
}

class PiecePlacement {
 public:
  explicit PiecePlacement(Schedule& schedule) : schedule_(schedule), uses_(schedule.buffers.size()) {
    for (Task& task : schedule.tasks) {
      for (const bool is_input : {true, false}) {
        std::vector<View>& views = is_input ? task.inputs : task.outputs;
        for (size_t i = 0; i < views.size(); ++i) uses_of(views[i]).push_back({&task, &views[i], i, is_input});
      }
    }
  }

  void place_pieces(Task& task) {
    const bool pads = task.primitive == &kEmbed && !task.lane.device.is_cpu() &&
                      std::ranges::all_of(task.source->attributes.list("step"), [](int64_t step) { return step == 1; });
    if ((task.primitive != &kConcat && !pads) || !is_in_arena(task.outputs[0])) return;
    std::vector<View> boxes =
        boxes_of_inputs({*task.primitive, task.source->attributes, nullptr, task.inputs, task.outputs, 1});
    size_t placed = 0;
    for (size_t i = 0; i < boxes.size(); ++i) {
      boxes[i].offset += task.outputs[0].offset;
      placed += place(task, task.inputs[i], boxes[i]) ? 1 : 0;
    }
    if (placed == boxes.size() && !pads) task.primitive = nullptr;
  }

 private:
  std::vector<BufferUse>& uses_of(const View& view) { return uses_[static_cast<size_t>(view.buffer)]; }
  bool is_in_arena(const View& view) const { return schedule_.region_of(view).storage == Storage::Arena; }

  bool place(const Task& joining, View piece, const View& box) {
    const TensorType& whole = schedule_.region_of(piece).type;
    if (!is_in_arena(piece) || piece.elements() == 0 || whole.bytes() != piece.type.bytes() ||
        piece.dtype() != joining.outputs[0].dtype() || !has_layout(piece, Layout::Compact)) {
      return false;
    }
    // A piece is tried once, which keeps the pass linear.
    const std::vector<BufferUse> uses = std::exchange(uses_of(piece), {});
    const Relocation relocation(piece, box);
    const bool on_cpu = joining.lane.device.is_cpu();
    const auto accepts = [&](const BufferUse& use) {
      if (use.task->lane != joining.lane) return false;
      if (on_cpu) return cpu_accepts(use, piece, box);
      const std::optional<View> moved = relocation(*use.view);
      return moved && (use.task == &joining || device_accepts(use, *moved));
    };
    const bool suits = on_cpu ? whole == piece.type && relocation.keeps_order() : relocation.keeps_vectors();
    if (uses.empty() || !suits || !std::ranges::all_of(uses, accepts)) return false;
    for (const BufferUse& use : uses) *use.view = *relocation(*use.view);
    // Whatever has been tried stays where it is.
    if (std::vector<BufferUse>& joined = uses_of(box); !joined.empty())
      joined.insert(joined.end(), uses.begin(), uses.end());
    return true;
  }

  Schedule& schedule_;
  std::vector<std::vector<BufferUse>> uses_;  // by buffer
};

}  // namespace

void concatenate_in_place(Schedule& schedule) {
  PiecePlacement placement(schedule);
  for (Task& task : std::span(schedule.tasks).first(schedule.first_commit)) placement.place_pieces(task);
  schedule.remove_dissolved();
}

}  // namespace hetu
