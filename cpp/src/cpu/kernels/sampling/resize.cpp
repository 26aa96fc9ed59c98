#include "primitives/resize.h"

#include <algorithm>
#include <numeric>

#include "core/team.h"
#include "cpu/kernels/sampling/sampling_kernels.h"
#include "cpu/kernels/stored_arguments.h"
#include "cpu/simd/sampling/resize_routines.h"

namespace hetu::cpu_kernels {
namespace {

/// The sparse matrix that resizes one direction, or its transpose.
class ResizeMatrix {
 public:
  /// `stride` is the distance between two inputs.
  ResizeMatrix(int64_t inputs, int64_t outputs, int64_t stride, Interpolation mode, bool transposed)
      : inputs_(inputs), first_terms_(static_cast<size_t>(outputs) + 1) {
    const auto for_entries = [&](const auto& visit) {
      if (!transposed) return for_weights(inputs, outputs, mode, visit);
      // NOLINTNEXTLINE(readability-suspicious-call-argument): it is the transpose
      for_weights(outputs, inputs, mode,
                  [&](int64_t row, int64_t column, float weight) { visit(column, row, weight); });
    };
    for_entries([&](int64_t output, int64_t, float) { ++first_terms_[static_cast<size_t>(output) + 1]; });
    const bool even = std::ranges::count(first_terms_, first_terms_[1]) == outputs;
    terms_each_ = even ? first_terms_[1] : 0;
    std::partial_sum(first_terms_.begin(), first_terms_.end(), first_terms_.begin());
    terms_.resize(static_cast<size_t>(first_terms_.back()));
    std::vector<int64_t> next = first_terms_;
    for_entries([&](int64_t output, int64_t input, float weight) {
      terms_[static_cast<size_t>(next[static_cast<size_t>(output)]++)] = {input * stride, weight};
    });
  }

  simd::Resampling::Direction view() const {
    return {inputs_, std::ssize(first_terms_) - 1, first_terms_.data(), terms_.data(), terms_each_};
  }

 private:
  /// Calls `visit(output, input, weight)`.
  template <class Visit>
  static void for_weights(int64_t inputs, int64_t outputs, Interpolation mode, const Visit& visit) {
    for (int64_t output = 0; output < outputs; ++output) {
      const double position = std::max(source_position(static_cast<double>(output), inputs, outputs, mode), 0.0);
      const auto before = std::min(static_cast<int64_t>(position), inputs - 1);
      if (mode == Interpolation::Nearest || inputs == outputs) {
        visit(output, inputs == outputs ? output : before, 1.0F);
        continue;
      }
      const auto share = static_cast<float>(position - static_cast<double>(before));
      visit(output, before, 1 - share);
      visit(output, std::min(before + 1, inputs - 1), share);
    }
  }

  int64_t inputs_;
  int64_t terms_each_ = 0;
  std::vector<int64_t> first_terms_;
  std::vector<simd::Resampling::Term> terms_;
};

}  // namespace

Prepared prepare_resize(const KernelSpec& spec) {
  const Shape& input = spec.inputs[0].shape();
  const Shape& output = spec.outputs[0].shape();
  const int64_t channels = input[1];
  const auto matrix = [&](int axis, int64_t stride) {
    return ResizeMatrix(input[axis], output[axis], stride, static_cast<Interpolation>(spec.attributes.integer("mode")),
                        &spec.primitive == &kResizeGradient);
  };
  const int64_t lines = output[0] * output[2];
  const int parts = parts_for(lines, 1, parts_for(input.elements() + output.elements(), 2 * kGrain, spec.threads));
  const int64_t step = ceil_div(8 * kGrain, (input[3] + output[3]) * channels);
  WorkspaceLayout layout;
  const auto row = layout.add<float>(input[3] * channels + simd::kMaxVectorBytes / 4, parts);
  return make_kernel(
      [=, y = matrix(2, input[3] * channels), x = matrix(3, channels), arguments = StoredArguments(spec),
       &routines = simd::resize_routines()](const Launch& launch) {
    parallel_for(lines, parts, [&](Range share) {
      offer_items(ceil_div(share.size(), step), [&](int64_t item, int part) {
        const int64_t first = share.begin + item * step;
        routines.resample(arguments.get(launch, 1), arguments.get(launch, 0), {y.view(), x.view(), channels},
                          {first, std::min(first + step, share.end)}, row.in(launch, part));
      });
    });
  },
      layout.bytes);
}

}  // namespace hetu::cpu_kernels
