#include "backend/kernel_support.h"

#include <algorithm>

#include "backend/assembly.h"
#include "core/environment.h"
#include "primitives/primitives.h"

namespace hetu {
namespace {

Layout layout_in(const std::vector<Layout>& layouts, size_t operand) {
  return layouts[std::min(operand, layouts.size() - 1)];
}

View box_in(const View& whole, const Shape& begin, const Shape& step, const View& content) {
  View box{content.type, whole.strides, whole.buffer};
  for (int axis = 0; axis < begin.rank(); ++axis) {
    box.offset += begin[axis] * whole.strides[axis];
    box.strides[axis] *= step[axis];
  }
  return box;
}

}  // namespace

Prepared named(std::string name, Prepared kernel) {
  kernel->implementation.name = std::move(name);
  return kernel;
}

void require_fallbacks_allowed(std::string_view reason) {
  const std::string_view setting = environment_variable("HETU_CUDA_FALLBACKS");
  require(setting != "error", ErrorKind::Device,
          "it needs a slower fallback, which HETU_CUDA_FALLBACKS=error forbids: {}", reason);
  require(setting.empty() || setting == "allow", ErrorKind::Value,
          "HETU_CUDA_FALLBACKS is \"{}\", but must be allow or error", setting);
}

Prepared as_fallback(const std::string& reason, Prepared kernel) {
  require_fallbacks_allowed(reason);
  std::string& fallback = kernel->implementation.fallback;
  fallback = fallback.empty() ? reason : message("{}; {}", reason, fallback);
  return kernel;
}

Layout TableBackend::input_layout(const Primitive& primitive, size_t input) const {
  return layout_in(entry(primitive).inputs, input);
}

Layout TableBackend::output_layout(const Primitive& primitive, size_t output) const {
  return layout_in(entry(primitive).outputs, output);
}

const TableBackend::Entry& TableBackend::entry(const Primitive& primitive) const {
  const auto found = std::ranges::find(entries_, &primitive, &Entry::primitive);
  require(found != entries_.end(), ErrorKind::Device, "the device has no kernel for {}", primitive.name);
  return *found;
}

std::vector<View> boxes_of_inputs(const KernelSpec& spec) {
  const View& whole = spec.outputs[0];
  std::vector<View> boxes;
  if (&spec.primitive == &kEmbed || &spec.primitive == &kAssemble) {
    Shape begin;
    for (const auto& [name, value] : spec.attributes.entries()) {
      if (name == "begin") begin = std::get<Shape>(value);
      if (name == "step") boxes.push_back(box_in(whole, begin, std::get<Shape>(value), spec.inputs[boxes.size()]));
    }
    return boxes;
  }
  const int64_t axis = spec.attributes.integer("axis");
  Shape begin = Shape::filled(whole.shape().rank(), 0);
  for (const View& input : spec.inputs) {
    boxes.push_back(box_in(whole, begin, Shape::filled(begin.rank(), 1), input));
    begin[axis] += input.shape()[axis];
  }
  return boxes;
}

Shape sum_axes(const KernelSpec& spec, bool summed) {
  Shape axes;
  for (const int64_t axis : memory_order(spec.inputs[0])) {
    if ((spec.inputs[0].shape()[axis] != spec.outputs[0].shape()[axis]) == summed) axes.push_back(axis);
  }
  return axes;
}

}  // namespace hetu
