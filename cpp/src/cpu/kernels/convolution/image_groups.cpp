// A filter's gradient has a term for each pixel of the batch. A float32 sum of a million like terms is 1% off.
#include "cpu/kernels/convolution/image_groups.h"

#include <algorithm>
#include <array>

namespace hetu::cpu_kernels {
namespace {

class GroupedKernel : public Kernel {
 public:
  /// `whole` takes `step` images, and `last` those that are left over, if any are.
  GroupedKernel(const KernelSpec& spec, int64_t step, Prepared whole, Prepared last)
      : whole_(std::move(whole)),
        last_(std::move(last)),
        groups_(ceil_div(spec.inputs[0].shape()[0], step)),
        x_step_(step * spec.inputs[0].shape().slice(1).elements()),
        gradient_step_(step * spec.inputs[1].shape().slice(1).elements()),
        weights_(spec.outputs[0].elements()),
        parts_(parts_for(weights_, kGrain, spec.threads)) {
    WorkspaceLayout layout;
    sums_ = layout.add<double>(weights_);
    const size_t inner_bytes = std::max(whole_->workspace_bytes, last_ ? last_->workspace_bytes : 0);
    inner_workspace_ = layout.add<char>(static_cast<int64_t>(inner_bytes));
    workspace_bytes = layout.bytes;
    implementation = whole_->implementation;
  }

  void launch(const Launch& launch) const override {
    auto* filter = launch.get<float>(2);
    double* sums = sums_.in(launch);
    for (int64_t group = 0; group < groups_; ++group) {
      const std::array<void*, 3> arguments{launch.get<float>(0) + group * x_step_,
                                           launch.get<float>(1) + group * gradient_step_, filter};
      const Kernel& kernel = last_ && group == groups_ - 1 ? *last_ : *whole_;
      kernel.launch({arguments, inner_workspace_.in(launch), launch.fault, launch.step});
      parallel_for(weights_, parts_, [&](Range range) {
        for (int64_t i = range.begin; i < range.end; ++i) {
          sums[i] = (group == 0 ? 0 : sums[i]) + filter[i];
          filter[i] = static_cast<float>(sums[i]);
        }
      });
    }
  }

 private:
  Prepared whole_;
  Prepared last_;
  int64_t groups_;
  int64_t x_step_;
  int64_t gradient_step_;
  int64_t weights_;
  int parts_;
  WorkspaceLayout::Array<double> sums_;
  WorkspaceLayout::Array<char> inner_workspace_;
};

}  // namespace

Prepared prepare_in_image_groups(const KernelSpec& spec, int64_t most_pixels, Prepared (*prepare)(const KernelSpec&)) {
  const int64_t images = spec.inputs[1].shape()[0];
  const int64_t pixels = std::max<int64_t>(spec.inputs[1].shape().slice(2).elements(), 1);
  const int64_t groups = ceil_div(images, std::max<int64_t>(most_pixels / pixels, 1));
  if (groups <= 1 || spec.outputs[0].dtype() != DType::Float32) return prepare(spec);

  const auto prepare_for = [&](int64_t count) {
    std::array inputs{spec.inputs[0], spec.inputs[1]};
    for (View& input : inputs) input.type.shape[0] = count;
    KernelSpec group = spec;
    group.inputs = inputs;
    return prepare(group);
  };
  const int64_t step = ceil_div(images, groups);
  Prepared whole = prepare_for(step);
  Prepared last = images % step == 0 ? nullptr : prepare_for(images % step);
  if (!whole || (images % step != 0 && !last)) return nullptr;
  return std::make_unique<GroupedKernel>(spec, step, std::move(whole), std::move(last));
}

}  // namespace hetu::cpu_kernels
