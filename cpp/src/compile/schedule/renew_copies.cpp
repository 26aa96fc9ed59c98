#include "compile/schedule/renew_copies.h"

#include <algorithm>
#include <map>

#include "backend/kernel_support.h"
#include "primitives/primitives.h"

namespace hetu {
namespace {

/// Where a buffer holds each element of a weight.
struct Replica {
  size_t update;  ///< The task that writes the weight,
  size_t output;  ///< as this output.
  View view;      ///< In the weight's shape.
};

/// Where a task that moves `from` to `to` puts the elements of `whole`, if `from` is that with its axes in any order.
std::optional<View> moved_view(const View& whole, const View& from, const View& to) {
  if (from.offset != whole.offset || from.elements() != whole.elements()) return std::nullopt;
  View moved{{to.dtype(), whole.shape()}, whole.strides, to.buffer, to.offset};
  for (int axis = 0; axis < whole.shape().rank(); ++axis) {
    if (whole.shape()[axis] == 1) continue;
    int same = 0;
    while (same < from.shape().rank() &&
           (from.shape()[same] != whole.shape()[axis] || from.strides[same] != whole.strides[axis])) {
      ++same;
    }
    if (same == from.shape().rank()) return std::nullopt;
    moved.strides[axis] = to.strides[same];
  }
  return moved;
}

class Renewal {
 public:
  Renewal(Schedule& schedule, size_t max_growth)
      : schedule_(schedule),
        max_growth_(static_cast<int64_t>(max_growth)),
        writers_(schedule.buffers.size()),
        read_apart_(schedule.buffers.size()) {
    for (size_t place = 0; place < schedule.tasks.size(); ++place) {
      const Task& task = schedule.tasks[place];
      for (const View& output : task.outputs) ++writers_[static_cast<size_t>(output.buffer)];
      for (const View& input : task.inputs) {
        if (place >= schedule.first_commit || task.lane != Lane{schedule.region_of(input).device})
          read_apart_[static_cast<size_t>(input.buffer)] = true;
      }
    }
  }

  void run() {
    for (size_t place = schedule_.first_commit; place < schedule_.tasks.size(); ++place) note_update(place);
    if (replicas_.empty()) return;
    std::vector<Task> copies;
    std::vector<Task> rest;
    const auto steps = std::span(schedule_.tasks).first(schedule_.first_commit).subspan(schedule_.first_step);
    for (Task& task : steps) (note_copy(task) ? copies : rest).push_back(std::move(task));
    for (const Task& task : rest) {
      for (const View& input : task.inputs) {
        const auto replica = replicas_.find(input.buffer);
        if (replica != replicas_.end() && schedule_.region_of(input).storage == Storage::Arena) renew(replica->second);
      }
    }
    std::ranges::move(rest, std::ranges::move(copies, steps.begin()).out);
    schedule_.first_step += copies.size();
  }

 private:
  void note_update(size_t place) {
    const Task& task = schedule_.tasks[place];
    if (task.primitive != &kFused || task.lane.device.is_cpu() || task.guard != Guards::kNone) return;
    for (size_t i = 0; i < task.outputs.size(); ++i) {
      const View& weight = task.outputs[i];
      // The copy of any other would be rounded twice.
      const bool is_exact = weight.dtype() == DType::Float32 && task.source->program->dtype == DType::Float32;
      if (is_exact && schedule_.region_of(weight).storage == Storage::State && is_written_once(weight))
        replicas_.emplace(weight.buffer, Replica{place, i, weight});
    }
  }

  bool note_copy(const Task& task) {
    if ((task.primitive != &kCopy && task.primitive != &kEmbed) || task.inputs.empty()) return false;
    const View& from = task.inputs[0];
    View to = task.outputs[0];
    const auto source = replicas_.find(from.buffer);
    if (source == replicas_.end() || task.guard != Guards::kNone || !is_half(to.dtype()) ||
        (is_half(from.dtype()) && from.dtype() != to.dtype()) || !is_written_once(to) ||
        schedule_.region_of(to).storage != Storage::Arena || read_apart_[static_cast<size_t>(to.buffer)] ||
        to.elements() > max_growth_ * from.elements()) {
      return false;
    }
    if (task.primitive == &kEmbed) {
      const View box = boxes_of_inputs({kEmbed, task.source->attributes, nullptr, task.inputs, task.outputs, 1})[0];
      to = {{to.dtype(), box.shape()}, box.strides, to.buffer, to.offset + box.offset};
    }
    const std::optional<View> view = moved_view(source->second.view, from, to);
    if (view) replicas_.emplace(to.buffer, Replica{source->second.update, source->second.output, *view});
    return view.has_value();
  }

  bool is_written_once(const View& output) const {
    return writers_[static_cast<size_t>(output.buffer)] == 1 &&
           output.type.bytes() == schedule_.region_of(output).type.bytes();
  }

  void renew(const Replica& copy) {
    Region& region = schedule_.region_of(copy.view);
    region.storage = Storage::Derived;
    region.in_commit = true;

    Task& update = schedule_.tasks[copy.update];
    update.outputs.push_back(copy.view);
    auto program = std::make_shared<Program>(*update.source->program);
    program->outputs.push_back(update.source->program->outputs[copy.output]);
    // Other schedules of the graph go on using its own instruction.
    Graph& graph = *update.source->graph;
    Instruction& longer = *graph.emit(kFused, update.source->inputs, update.source->types).producer;
    graph.order.pop_back();
    longer.types.push_back(copy.view.type);
    longer.origin = update.source->origin;
    longer.program = std::move(program);
    update.source = &longer;
  }

  Schedule& schedule_;
  int64_t max_growth_;
  std::vector<int> writers_;         // by buffer, as is the next
  std::vector<bool> read_apart_;     // whether the commit or another stream reads it
  std::map<int, Replica> replicas_;  // by buffer; the weights themselves too
};

}  // namespace

void renew_copies(Schedule& schedule, size_t max_growth) { Renewal(schedule, max_growth).run(); }

}  // namespace hetu
