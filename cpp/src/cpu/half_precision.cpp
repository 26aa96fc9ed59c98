#include "cpu/half_precision.h"

#include <algorithm>
#include <optional>

#include "cpu/kernels/kernels.h"
#include "cpu/slicing.h"
#include "cpu/strided_copy.h"

namespace hetu::cpu_kernels {
namespace {

// More slices would save little more memory, and a convolution packs its filters for each.
constexpr int64_t kMostSlices = 8;
constexpr int64_t kFewestElements = 16384;
constexpr int64_t kFewestSamples = 4;

KernelSpec with_operands(const KernelSpec& spec, std::span<const View> views, size_t inputs) {
  return {spec.primitive,        spec.attributes, spec.program, views.first(inputs),
          views.subspan(inputs), spec.threads,    spec.tf32};
}

class WidenedKernel : public Kernel {
 public:
  explicit WidenedKernel(const KernelSpec& spec) : slicing_(spec), inputs_(spec.inputs.size()), threads_(spec.threads) {
    std::vector<View> views(spec.inputs.begin(), spec.inputs.end());
    views.insert(views.end(), spec.outputs.begin(), spec.outputs.end());
    const int64_t extent = choose_slices(views);
    const int64_t longest = extent - (slices_ - 1) * step_;
    WorkspaceLayout layout;
    arguments_ = layout.add<void*>(std::ssize(views));
    for (size_t i = 0; i < views.size(); ++i) operands_.push_back(place(views[i], i, longest, layout));
    last_ = prepare_slice(spec, views, longest);
    if (longest != step_) others_ = prepare_slice(spec, views, step_);
    const size_t inner_bytes = std::max(last_.kernel->workspace_bytes, others_ ? others_->kernel->workspace_bytes : 0);
    inner_workspace_ = layout.add<char>(static_cast<int64_t>(inner_bytes));
    workspace_bytes = layout.bytes;
    implementation = last_.kernel->implementation;
  }

  void launch(const Launch& launch) const override {
    for (int64_t number = 0; number < slices_; ++number) run_slice(launch, number);
  }

 private:
  struct Operand {
    bool sliced = false;
    int64_t step_bytes = 0;
    std::optional<WorkspaceLayout::Array<float>> wide;  ///< Where the inner kernel finds it, unless that is in place.
    WorkspaceLayout::Array<float> term;                 ///< For a sum, what each slice after the first adds.
    int64_t elements = 0;
  };

  struct Slice {
    Prepared kernel;
    std::vector<std::optional<StridedCopy>> copies;
  };

  /// Returns the extent that is cut. The last slice takes what is left over.
  int64_t choose_slices(const std::vector<View>& views) {
    int64_t extent = 1;
    int64_t largest = 0;
    for (size_t i = 0; i < views.size(); ++i) {
      if (slicing_.axes[i] == Slicing::kWhole) continue;
      extent = views[i].shape()[slicing_.axes[i]];
      if (is_half(views[i].dtype())) largest = std::max(largest, views[i].elements());
    }
    slices_ = std::clamp<int64_t>(std::min(largest / kFewestElements, extent / kFewestSamples), 1, kMostSlices);
    step_ = extent / slices_;
    slicing_.sums &= slices_ > 1;
    return extent;
  }

  View slice_of(View view, size_t operand, int64_t extent) const {
    if (slicing_.axes[operand] != Slicing::kWhole) view.type.shape[slicing_.axes[operand]] = extent;
    return view;
  }

  /// Without gaps, and with repeats only where `view` has them.
  static View wide_form(const View& view, size_t operand) {
    View wide{{DType::Float32, view.shape()}, {}, -1 - static_cast<int>(operand)};
    wide.strides = compact_strides(distinct(view).shape(), memory_order(view));
    for (int axis = 0; axis < view.shape().rank(); ++axis) {
      if (view.strides[axis] == 0) wide.strides[axis] = 0;
    }
    return wide;
  }

  static View distinct(View view) {
    for (int axis = 0; axis < view.shape().rank(); ++axis) {
      if (view.strides[axis] == 0) view.type.shape[axis] = std::min<int64_t>(view.shape()[axis], 1);
    }
    return view;
  }

  Operand place(const View& view, size_t number, int64_t extent, WorkspaceLayout& layout) const {
    const int axis = slicing_.axes[number];
    Operand operand{.sliced = axis != Slicing::kWhole, .elements = distinct(slice_of(view, number, extent)).elements()};
    const bool output = number >= inputs_;
    if (operand.sliced) operand.step_bytes = step_ * view.strides[axis] * static_cast<int64_t>(size_of(view.dtype()));
    // A kernel writes no output with gaps.
    const bool has_gaps =
        output && operand.sliced && slices_ > 1 && view.strides[0] * view.shape()[0] != view.elements();
    if (is_half(view.dtype()) || has_gaps) operand.wide = layout.add<float>(operand.elements);
    if (output && slicing_.sums) operand.term = layout.add<float>(operand.elements);
    return operand;
  }

  Slice prepare_slice(const KernelSpec& spec, std::vector<View> views, int64_t extent) const {
    Slice slice{.copies = std::vector<std::optional<StridedCopy>>(views.size())};
    for (size_t i = 0; i < views.size(); ++i) {
      const View given = views[i] = slice_of(views[i], i, extent);
      if (!operands_[i].wide) continue;
      views[i] = wide_form(given, i);
      if (i < inputs_) slice.copies[i].emplace(distinct(views[i]), distinct(given));
      else slice.copies[i].emplace(given, views[i]);
    }
    slice.kernel = cpu_backend().prepare(with_operands(spec, views, inputs_));
    return slice;
  }

  void run_slice(const Launch& launch, int64_t number) const {
    const bool last = number == slices_ - 1;
    const Slice& slice = last || !others_ ? last_ : *others_;
    const bool adds = slicing_.sums && number > 0;
    const auto given = [&](size_t i) -> void* { return launch.get<char>(i) + number * operands_[i].step_bytes; };
    const auto home = [&](size_t i) {
      const std::optional<WorkspaceLayout::Array<float>>& wide = operands_[i].wide;
      return wide ? wide->in(launch) : given(i);
    };
    const std::span arguments(arguments_.in(launch), operands_.size());
    for (size_t i = 0; i < arguments.size(); ++i) {
      arguments[i] = adds && i >= inputs_ ? operands_[i].term.in(launch) : home(i);
      const std::optional<StridedCopy>& copy = slice.copies[i];
      if (copy && i < inputs_ && (operands_[i].sliced || number == 0))
        copy->run_in_parallel(home(i), given(i), threads_);
    }
    slice.kernel->launch({arguments, inner_workspace_.in(launch), launch.fault, launch.step});
    for (size_t i = inputs_; i < arguments.size(); ++i) {
      const Operand& output = operands_[i];
      if (adds) simd::routines<float>().add_to(static_cast<float*>(home(i)), output.term.in(launch), output.elements);
      const std::optional<StridedCopy>& copy = slice.copies[i];
      if (copy && (output.sliced || last)) copy->run_in_parallel(given(i), home(i), threads_);
    }
  }

  Slicing slicing_;
  size_t inputs_;
  int threads_;
  int64_t slices_ = 1;
  int64_t step_ = 1;
  std::vector<Operand> operands_;
  Slice last_;
  std::optional<Slice> others_;  // if they are shorter
  WorkspaceLayout::Array<void*> arguments_;
  WorkspaceLayout::Array<char> inner_workspace_;
};

}  // namespace

bool has_half_operand(const KernelSpec& spec) {
  return std::ranges::any_of(spec.inputs, is_half, &View::dtype) ||
         std::ranges::any_of(spec.outputs, is_half, &View::dtype);
}

Prepared prepare_widened(const KernelSpec& spec) { return std::make_unique<WidenedKernel>(spec); }

TableBackend::Entry mixed(TableBackend::Entry entry) {
  entry.mixes_precisions = true;
  return entry;
}

TableBackend::Entry widened(TableBackend::Entry entry) {
  entry.prepare = [prepare = entry.prepare](const KernelSpec& spec) {
    return has_half_operand(spec) ? prepare_widened(spec) : prepare(spec);
  };
  return mixed(std::move(entry));
}

}  // namespace hetu::cpu_kernels
