// The angles of a few positions are worked out once, and serve all heads.
#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

#include "cpu/kernels/attention/attention_kernels.h"
#include "cpu/kernels/stored_arguments.h"
#include "cpu/simd/attention/rotary_routines.h"
#include "cpu/strided_copy.h"

namespace hetu::cpu_kernels {
namespace {

class Rotation final : public Kernel {
 public:
  explicit Rotation(const KernelSpec& spec)
      : arguments_(spec),
        x_(spec.inputs[0]),
        positions_(spec.inputs[1]),
        y_(spec.outputs[0]),
        interleaved_(spec.attributes.flag("interleaved")),
        runs_(ceil_div(x_.shape()[2], kRun)),
        parts_(parts_for(x_.shape()[0] * runs_, 1, parts_for(x_.elements(), 2 * kGrain, spec.threads))) {
    // An element takes its partner times the sine, and the first of a pair does so at the opposite angle.
    const int64_t angles = x_.shape()[3] / (interleaved_ ? 1 : 2);
    const double turn = (spec.attributes.flag("inverse") ? 2 : -2) * std::numbers::pi;
    for (int64_t i = 0; i < angles; ++i) {
      const int64_t pair = interleaved_ ? i / 2 : i;
      const double frequency = std::exp(static_cast<double>(pair) * spec.attributes.number("decay")) / turn;
      frequencies_.push_back(interleaved_ && i % 2 == 1 ? -frequency : frequency);
    }
    constexpr int64_t kLanes = simd::kMaxVectorBytes / 4;
    frequencies_.resize(static_cast<size_t>(ceil_div(angles, kLanes) * kLanes));
    WorkspaceLayout layout;
    tables_ = layout.add<float>(2 * kRun * std::ssize(frequencies_), parts_);
    workspace_bytes = layout.bytes;
  }

  void launch(const Launch& launch) const override {
    parallel_parts(parts_, [&](int part) {
      const Range items = share_of(x_.shape()[0] * runs_, part, parts_);
      for (int64_t item = items.begin; item < items.end; ++item) {
        turn(launch, item / runs_, item % runs_ * kRun, tables_.in(launch, part));
      }
    });
  }

 private:
  static constexpr int64_t kRun = 16;

  void turn(const Launch& launch, int64_t sample, int64_t first, float* cosines) const {
    const Shape& shape = x_.shape();
    const int64_t count = std::min(kRun, shape[2] - first);
    const int64_t row = std::ssize(frequencies_);
    float* sines = cosines + kRun * row;
    const double* positions = launch.get<double>(1) + (positions_.shape()[0] > 1 ? sample * shape[2] : 0) + first;
    for (int64_t i = 0; i < count; ++i) {
      routines_.cosines_and_sines(cosines + i * row, sines + i * row, positions[i], frequencies_.data(), row);
    }
    const auto vectors = [&](const View& view, size_t argument) {
      const int64_t offset =
          (sample * view.strides[0] + first * view.strides[2]) * static_cast<int64_t>(size_of(view.dtype()));
      return simd::HeadVectors{
          {launch.get<char>(argument) + offset, arguments_.format(argument)}, view.strides[1], view.strides[2]};
    };
    routines_.rotate(vectors(y_, 2), vectors(x_, 0), shape[1], {count, shape[3]}, cosines, sines, row, interleaved_);
  }

  const simd::RotaryRoutines& routines_ = simd::rotary_routines();
  StoredArguments arguments_;
  View x_;
  View positions_;
  View y_;
  bool interleaved_;
  int64_t runs_;
  int parts_;
  std::vector<double> frequencies_;
  WorkspaceLayout::Array<float> tables_;
};

}  // namespace

Prepared prepare_rotation(const KernelSpec& spec) {
  if (spec.inputs[0].strides[3] == 1 && spec.outputs[0].strides[3] == 1) return std::make_unique<Rotation>(spec);
  // Vectors whose elements lie apart pass through row-major copies.
  const auto dense = [](const View& view) { return View{view.type, dense_strides(view.shape()), -2}; };
  const std::array inputs{dense(spec.inputs[0]), spec.inputs[1]};
  const std::array outputs{dense(spec.outputs[0])};
  KernelSpec inner = spec;
  inner.inputs = inputs;
  inner.outputs = outputs;
  Rotation rotation(inner);
  WorkspaceLayout layout;
  const auto scratch = layout.add<char>(static_cast<int64_t>(rotation.workspace_bytes));
  const auto copies = layout.add<float>(inputs[0].elements(), 2);
  return make_kernel(
      [=, rotation = std::move(rotation), gather = StridedCopy(inputs[0], spec.inputs[0]),
       scatter = StridedCopy(spec.outputs[0], outputs[0]), threads = spec.threads](const Launch& launch) {
    const std::array<void*, 3> arguments{copies.in(launch, 0), launch.arguments[1], copies.in(launch, 1)};
    gather.run_in_parallel(arguments[0], launch.arguments[0], threads);
    rotation.launch({arguments, scratch.in(launch), launch.fault, launch.step});
    scatter.run_in_parallel(launch.arguments[2], arguments[2], threads);
  },
      layout.bytes);
}

}  // namespace hetu::cpu_kernels
