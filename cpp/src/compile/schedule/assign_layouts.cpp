#include <algorithm>
#include <map>
#include <tuple>

#include "compile/communication_passes.h"
#include "core/convert.h"
#include "core/memory_pool.h"
#include "primitives/distributed/communication.h"
#include "primitives/primitives.h"

namespace hetu {
namespace {

/// The strides that read `from` in the row-major order of `shape`, if there are any.
std::optional<Shape> reshaped_strides(const View& from, const Shape& shape) {
  Shape strides = dense_strides(shape);
  if (from.elements() <= 1) return strides;
  // From the innermost axis outwards, each new axis takes its share of a run of old axes that are contiguous.
  int axis = from.shape().rank() - 1;
  int64_t left = 1;
  int64_t stride = 0;
  for (int next = shape.rank() - 1; next >= 0; --next) {
    while (left % shape[next] != 0) {
      const int64_t extent = from.shape()[axis];
      if (left == 1) stride = from.strides[axis];
      else if (extent > 1 && from.strides[axis] != stride * left) return std::nullopt;
      left *= extent;
      --axis;
    }
    strides[next] = stride;
    stride *= shape[next];
    left /= shape[next];
  }
  return strides;
}

bool repeats_elements(const View& view) {
  for (int axis = 0; axis < view.shape().rank(); ++axis) {
    if (view.shape()[axis] > 1 && view.strides[axis] == 0) return true;
  }
  return false;
}

/// Follows an input that has an order. Images stay channels-last, which the next convolution wants.
Shape strides_like(const Shape& shape, const std::vector<View>& inputs) {
  const View* model = nullptr;
  for (const View& input : inputs) {
    if (input.shape().rank() != shape.rank() || repeats_elements(input)) continue;
    if (shape.rank() == 4 && has_layout(input, Layout::ChannelsLast) && !has_layout(input, Layout::RowMajor)) {
      return strides_for(shape, Layout::ChannelsLast);
    }
    if (model == nullptr) model = &input;
  }
  const bool row_major = model == nullptr || has_layout(*model, Layout::RowMajor);
  return row_major ? dense_strides(shape) : compact_strides(shape, memory_order(*model));
}

class LayoutAssignment {
 public:
  explicit LayoutAssignment(const Graph& graph) : views_(graph.capacity()) {
    schedule.buffers.reserve(graph.order.size());
    schedule.tasks.reserve(graph.order.size());
  }

  void add(Instruction& instruction) {
    schedule.guards.add(instruction);
    std::vector<View>& views = views_[instruction.index];
    switch (instruction.primitive->kind) {
      case PrimitiveKind::Source: views = {source(instruction)}; break;
      case PrimitiveKind::View: views = {derived_view(instruction)}; break;
      case PrimitiveKind::Transfer: views = {transfer(instruction)}; break;
      case PrimitiveKind::Result: hand_over(instruction); break;
      case PrimitiveKind::Control: views = control(instruction); break;
      default: views = instruction.primitive->communicates ? communicate(instruction) : compute(instruction); break;
    }
  }

  Schedule schedule;

 private:
  View new_buffer(const Instruction& instruction, size_t output, const Shape& strides) {
    return schedule.allocate(instruction.types[output], strides, instruction.origin.device, instruction.origin.node);
  }

  View source(const Instruction& instruction) {
    if (instruction.is(kFill)) return constant(instruction);
    if (instruction.is(kState) && states_.contains(key_of(instruction))) return states_[key_of(instruction)];
    const View view = new_buffer(instruction, 0, dense_strides(instruction.types[0].shape));
    Region& region = schedule.region_of(view);
    if (instruction.is(kFeed)) {
      region.storage = Storage::Feed;
      region.slot = instruction.attributes.integer("slot");
      // A device replays recorded launches, so what moves from run to run passes through a place that does not.
      if (!region.device.is_cpu() && !view.type.csr) return schedule.copy(view, Layout::RowMajor, instruction);
    } else {
      region.storage = Storage::State;
      region.key = key_of(instruction);
      states_[region.key] = view;
    }
    return view;
  }

  View constant(const Instruction& instruction) {
    const TensorType& type = instruction.types[0];
    const Device device = instruction.origin.device;
    int64_t element = 0;
    store_scalar(&element, type.dtype, instruction.attributes.scalar("value"));
    const auto [entry, added] = constants_.try_emplace({device.kind, device.index, type.dtype, element});
    if (added) {
      entry->second = schedule.allocate({type.dtype, {}}, {}, device, instruction.origin.node).buffer;
      schedule.buffers.back().region.storage = Storage::Constant;
      schedule.buffers.back().constant = element;
    }
    return {type, Shape::filled(type.shape.rank(), 0), entry->second};
  }

  View derived_view(const Instruction& instruction) {
    const View from = view_of(instruction.inputs[0], Layout::Any, instruction);
    const Shape& shape = instruction.types[0].shape;
    View view = from;
    if (instruction.is(kReshape)) {
      const std::optional<Shape> strides = reshaped_strides(from, shape);
      if (!strides) view = view_of(instruction.inputs[0], Layout::RowMajor, instruction);
      view.strides = strides.value_or(dense_strides(shape));
    }
    view.type = instruction.types[0];
    for (int axis = 0; axis < shape.rank(); ++axis) {
      if (instruction.is(kTranspose)) {
        view.strides[axis] = from.strides[instruction.attributes.list("permutation")[axis]];
      } else if (instruction.is(kBroadcast) && from.shape()[axis] != shape[axis]) {
        view.strides[axis] = 0;
      } else if (instruction.is(kSlice) && view.elements() > 0) {
        view.offset += from.strides[axis] * instruction.attributes.list("begin")[axis];
        view.strides[axis] *= instruction.attributes.list("step")[axis];
      }
    }
    return view;
  }

  View transfer(const Instruction& instruction) {
    const View from = view_of(instruction.inputs[0], Layout::RowMajor, instruction);
    const View to = new_buffer(instruction, 0, dense_strides(from.shape()));
    const Device target = instruction.origin.device;
    const Device origin = schedule.region_of(from).device;
    Lane lane{target, origin.is_cpu() ? LaneRole::Upload : LaneRole::Communication};
    if (target.is_cpu()) lane = {origin, LaneRole::Download};
    if (to.elements() > 0) {
      schedule.tasks.push_back({&kTransfer, &instruction, lane, {from}, {to}, schedule.guards.of(instruction)});
    }
    return to;
  }

  std::vector<View> control(const Instruction& instruction) {
    if (instruction.is(kSwitch)) return {view_of(instruction.inputs[0], Layout::Any, instruction)};
    if (instruction.is(kMerge)) return {merge(instruction)};
    return whole_task(instruction, {cpu()});
  }

  /// A task that takes and makes row-major tensors, and runs even if they are empty.
  std::vector<View> whole_task(const Instruction& instruction, Lane lane) {
    Task task{instruction.primitive, &instruction, lane, {}, {}, schedule.guards.of(instruction)};
    for (const Value input : data_inputs(instruction))
      task.inputs.push_back(view_of(input, Layout::RowMajor, instruction));
    for (size_t i = 0; i < instruction.types.size(); ++i) {
      task.outputs.push_back(new_buffer(instruction, i, dense_strides(instruction.types[i].shape)));
    }
    schedule.tasks.push_back(task);
    return std::move(task.outputs);
  }

  // The members of a bucket lie in one buffer, each aligned as a buffer of its own would be.
  std::vector<View> communicate(const Instruction& instruction) {
    if (!keeps_type(*instruction.primitive) || instruction.types.size() == 1) {
      return whole_task(instruction, kCommunicationLane);
    }
    const Device device = instruction.origin.device;
    const DType dtype = instruction.types[0].dtype;
    const int guard = schedule.guards.of(instruction);
    std::vector<View> members;
    size_t bytes = 0;
    for (const TensorType& type : instruction.types) {
      members.push_back({type, dense_strides(type.shape), -1, static_cast<int64_t>(bytes / size_of(dtype))});
      bytes += aligned(type.bytes(), kDeviceAlignment);
    }
    const TensorType whole{dtype, {static_cast<int64_t>(bytes / size_of(dtype))}};
    const View input = schedule.allocate(whole, {1}, device, instruction.origin.node);
    const View output = schedule.allocate(whole, {1}, device, instruction.origin.node);
    for (size_t i = 0; i < members.size(); ++i) {
      const View from = view_of(instruction.inputs[i], Layout::Any, instruction);
      members[i].buffer = input.buffer;
      if (from.elements() > 0) schedule.tasks.push_back({&kCopy, &instruction, {device}, {from}, {members[i]}, guard});
      members[i].buffer = output.buffer;
    }
    schedule.tasks.push_back({instruction.primitive, &instruction, kCommunicationLane, {input}, {output}, guard});
    return members;
  }

  // Each side copies its value into the same buffer.
  View merge(const Instruction& instruction) {
    const std::vector sides{view_of(instruction.inputs[0], Layout::Any, instruction),
                            view_of(instruction.inputs[1], Layout::Any, instruction)};
    const View to = new_buffer(instruction, 0, strides_like(sides[0].shape(), sides));
    for (size_t i = 0; i < 2 && to.elements() > 0; ++i) {
      schedule.tasks.push_back({&kCopy,
                                &instruction,
                                {instruction.origin.device},
                                {sides[i]},
                                {to},
                                schedule.guards.of_side(instruction.inputs[2], i == 0)});
    }
    return to;
  }

  // The caller gets memory of its own: the value's very buffer if that is no more and no less than the value,
  // and is not among a device's fixed addresses.
  void hand_over(const Instruction& instruction) {
    View view = view_of(instruction.inputs[0], Layout::Any, instruction);
    const Region& region = schedule.region_of(view);
    const bool whole = region.device.is_cpu() && region.storage == Storage::Arena &&
                       region.type.bytes() == view.type.bytes() && has_layout(view, Layout::RowMajor);
    if (!whole) view = schedule.copy(view, Layout::RowMajor, instruction);
    Region& result = schedule.region_of(view);
    result.storage = Storage::Result;
    result.type = view.type;
    result.slot = instruction.attributes.integer("slot");
  }

  std::vector<View> compute(const Instruction& instruction) {
    const Primitive& primitive = *instruction.primitive;
    const Backend& backend = backend_for(instruction.origin.device);
    Task task{&primitive, &instruction, {instruction.origin.device}, {}, {}, schedule.guards.of(instruction)};
    task.inputs.reserve(instruction.inputs.size());
    for (size_t i = 0; i < instruction.inputs.size(); ++i) {
      task.inputs.push_back(view_of(instruction.inputs[i], backend.input_layout(primitive, i), instruction));
    }
    for (size_t i = 0; i < instruction.types.size(); ++i) {
      const bool writes_state = !instruction.targets.empty();
      const Layout layout = writes_state ? Layout::RowMajor : backend.output_layout(primitive, i);
      const Shape& shape = instruction.types[i].shape;
      if (writes_state && instruction.targets[i]) {
        task.outputs.push_back(source(*instruction.targets[i].producer));
      } else {
        const bool is_free = layout == Layout::Any || layout == Layout::Strided;
        const Shape strides = is_free ? strides_like(shape, task.inputs) : strides_for(shape, layout);
        task.outputs.push_back(new_buffer(instruction, i, strides));
      }
    }
    std::vector<View> outputs = task.outputs;
    if (std::ranges::any_of(outputs, &View::elements)) schedule.tasks.push_back(std::move(task));
    return outputs;
  }

  View view_of(Value value, Layout layout, const Instruction& reader) {
    const View& view = views_[value.producer->index][static_cast<size_t>(value.output)];
    const bool dense = layout == Layout::RowMajor || layout == Layout::ChannelsLast;
    const bool misaligned = dense && !schedule.region_of(view).device.is_cpu() &&
                            view.offset * static_cast<int64_t>(size_of(view.dtype())) % 16 != 0;
    if (has_layout(view, layout) && !misaligned) return view;
    if (layout != Layout::ChannelsLast) layout = Layout::RowMajor;
    const auto [entry, added] = copies_.try_emplace({value.producer->index, value.output, layout});
    if (added) entry->second = schedule.copy(view, layout, reader, schedule.guards.of(value));
    return entry->second;
  }

  std::vector<std::vector<View>> views_;
  std::map<StateKey, View> states_;
  std::map<std::tuple<DeviceKind, int, DType, int64_t>, int> constants_;
  std::map<std::tuple<size_t, int, Layout>, View> copies_;
};

}  // namespace

Schedule assign_layouts(const Graph& graph) {
  LayoutAssignment assignment(graph);
  for (Instruction* instruction : graph.order) assignment.add(*instruction);
  return std::move(assignment.schedule);
}

}  // namespace hetu
