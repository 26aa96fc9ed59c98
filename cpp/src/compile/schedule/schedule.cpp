#include <algorithm>

#include "compile/passes.h"
#include "graph/basic_primitives.h"

namespace hetu {

View Schedule::allocate(const TensorType& type, const Shape& strides, Device device, const NodeData* node) {
  buffers.push_back({{.device = device, .type = type, .node = node}});
  return {type, strides, static_cast<int>(buffers.size() - 1)};
}

void Schedule::remove_dissolved() {
  const auto is_dissolved = [](const Task& task) { return task.primitive == nullptr; };
  for (size_t* border : {&first_step, &first_commit}) {
    *border -= static_cast<size_t>(std::ranges::count_if(std::span(tasks).first(*border), is_dissolved));
  }
  std::erase_if(tasks, is_dissolved);
}

View Schedule::copy(const View& from, Layout layout, const Instruction& purpose, int guard) {
  const Device device = region_of(from).device;
  const View to = allocate(from.type, strides_for(from.shape(), layout), device, purpose.origin.node);
  if (to.elements() > 0) tasks.push_back({&kCopy, &purpose, {device}, {from}, {to}, guard});
  return to;
}

int64_t Schedule::elements_outside_state(const Task& task) const {
  int64_t elements = 0;
  for (const std::vector<View>* views : {&task.inputs, &task.outputs}) {
    for (const View& view : *views) elements += region_of(view).storage == Storage::State ? 0 : view.elements();
  }
  return elements;
}

bool Schedule::reads_feed(const Task& task) const {
  return std::ranges::any_of(task.inputs, [&](const View& input) { return region_of(input).storage == Storage::Feed; });
}

}  // namespace hetu
