#include "kernels/half_precision.h"

#include <algorithm>

#include "backend/traffic.h"

namespace hetu::gpu_kernels {
namespace {

constexpr size_t kMostArguments = 16;

class WidenedKernel final : public Kernel {
 public:
  WidenedKernel(const KernelSpec& spec, const PrepareKernel& prepare) : inputs_(spec.inputs.size()) {
    std::vector<View> views(spec.inputs.begin(), spec.inputs.end());
    views.insert(views.end(), spec.outputs.begin(), spec.outputs.end());
    require(views.size() <= kMostArguments, ErrorKind::Type, "{} cannot take half precision", spec.primitive.name);
    WorkspaceLayout layout;
    for (size_t i = 0; i < views.size(); ++i) {
      if (is_half(views[i].dtype())) widen(views[i], i, layout);
    }
    const std::span<const View> all(views);
    inner_ = prepare({spec.primitive, spec.attributes, spec.program, all.first(inputs_), all.subspan(inputs_),
                      spec.threads, spec.tf32});
    inner_workspace_ = layout.add<char>(static_cast<int64_t>(inner_->workspace_bytes));
    workspace_bytes = layout.bytes;
    implementation = inner_->implementation;
    implementation.name += " in float32";
    KernelTraffic& traffic = implementation.traffic;
    size_t wide_bytes = 0;
    for (const View& view : views) wide_bytes += distinct_bytes(view);
    traffic.operands = traffic.operands.value_or(wide_bytes);
    traffic.extra += cast_bytes_;
    traffic.casts += cast_bytes_;
  }

  void launch(const Launch& launch) const override {
    std::array<void*, kMostArguments> arguments{};
    std::ranges::copy(launch.arguments, arguments.begin());
    for (const Operand& operand : operands_) {
      void* wide = arguments[operand.argument] = operand.memory.in(launch) + operand.offset;
      if (operand.argument < inputs_) operand.copy.run(*launch.stream, wide, launch.arguments[operand.argument]);
    }
    inner_->launch({std::span(arguments).first(launch.arguments.size()), inner_workspace_.in(launch), launch.fault,
                    launch.step, launch.stream});
    for (const Operand& operand : operands_) {
      if (operand.argument < inputs_) continue;
      operand.copy.run(*launch.stream, launch.arguments[operand.argument], arguments[operand.argument]);
    }
  }

 private:
  struct Operand {
    size_t argument;
    WorkspaceLayout::Array<float> memory;
    int64_t offset;
    StridedCopy copy;
  };

  void widen(View& view, size_t argument, WorkspaceLayout& layout) {
    View narrow = view;
    int64_t span = 1;
    view.type.dtype = DType::Float32;
    view.buffer = -1 - static_cast<int>(argument);
    view.offset = 0;
    if (view.elements() == 0) return;
    for (int axis = 0; axis < view.shape().rank(); ++axis) {
      const int64_t reach = (view.shape()[axis] - 1) * view.strides[axis];
      span += std::abs(reach);
      view.offset += std::max<int64_t>(-reach, 0);
      if (reach == 0) narrow.type.shape[axis] = 1;
    }
    const View wide{{DType::Float32, narrow.shape()}, view.strides};
    cast_bytes_ += narrow.type.bytes() + wide.type.bytes();
    operands_.push_back({argument, layout.add<float>(span), view.offset,
                         argument < inputs_ ? StridedCopy(wide, narrow) : StridedCopy(narrow, wide)});
  }

  size_t inputs_;
  size_t cast_bytes_ = 0;
  std::vector<Operand> operands_;
  Prepared inner_;
  WorkspaceLayout::Array<char> inner_workspace_;
};

}  // namespace

bool has_half_operand(const KernelSpec& spec) {
  return std::ranges::any_of(spec.inputs, is_half, &View::dtype) ||
         std::ranges::any_of(spec.outputs, is_half, &View::dtype);
}

Prepared prepare_in_float32(const KernelSpec& spec, const PrepareKernel& prepare) {
  return std::make_unique<WidenedKernel>(spec, prepare);
}

}  // namespace hetu::gpu_kernels
