// For what cuDNN does not take. A channels-last batch is a matrix with a column for each channel, and is never empty.
#include "kernels/norm_arguments.h"
#include "kernels/reduce.cuh"

namespace hetu::gpu_kernels {
namespace {

template <class T>
Prepared forward(const KernelSpec& spec) {
  const int64_t channels = spec.inputs[1].elements();
  const int64_t rows = spec.inputs[0].elements() / channels;
  const double eps = spec.attributes.number("eps");
  WorkspaceLayout layout;
  const ColumnSums sums(layout, rows, channels);
  const auto line_array = layout.add<Pair>(channels);
  const auto body = [=](const Launch& launch) {
    const NormArguments<T> a(launch);
    Pair* lines = line_array.in(launch);  // each channel's mean and slope
    // Distances from the first row, summed in double, lose nothing to a large mean.
    sums.run(launch, [=] __device__(int64_t row, int64_t c) {
      const double distance = static_cast<double>(a.x[row * channels + c]) - a.x[c];
      return Pair{distance, distance * distance};
    }, [=] __device__(int64_t c, Pair sum) {
      const double shift = sum.first / static_cast<double>(rows);
      const double spread = sum.second / static_cast<double>(rows) - shift * shift;
      const double variance = spread < 0 ? 0 : spread;
      a.means[c] = static_cast<T>(a.x[c] + shift);
      a.variances[c] = static_cast<T>(variance);
      lines[c] = {a.x[c] + shift, a.scale[c] / std::sqrt(variance + eps)};
    });
    for_each(*launch.stream, rows * channels, [=] __device__(int64_t i) {
      const int64_t c = i % channels;
      a.y[i] = static_cast<T>((a.x[i] - lines[c].first) * lines[c].second + a.bias[c]);
    });
  };
  return make_kernel(body, layout.bytes);
}

template <class T>
Prepared backward(const KernelSpec& spec) {
  const int64_t channels = spec.inputs[2].elements();
  const int64_t rows = spec.inputs[0].elements() / channels;
  const double eps = spec.attributes.number("eps");
  WorkspaceLayout layout;
  const ColumnSums sums(layout, rows, channels);
  const auto inverse_array = layout.add<T>(channels);
  const auto body = [=](const Launch& launch) {
    const NormGradientArguments<T> a(launch);
    T* inverses = inverse_array.in(launch);
    sums.run(launch, [=] __device__(int64_t row, int64_t c) {
      const T gradient = a.dy[row * channels + c];
      return Pair{gradient * (a.x[row * channels + c] - a.means[c]), gradient};
    }, [=] __device__(int64_t c, Pair sum) {
      const double inverse = 1 / std::sqrt(a.variances[c] + eps);
      inverses[c] = static_cast<T>(inverse);
      a.dscale[c] = static_cast<T>(sum.first * inverse);
      a.dbias[c] = static_cast<T>(sum.second);
    });
    const auto share = static_cast<T>(1 / static_cast<double>(rows));
    for_each(*launch.stream, rows * channels, [=] __device__(int64_t i) {
      const int64_t c = i % channels;
      a.dx[i] = (a.dy[i] - (a.dbias[c] + (a.x[i] - a.means[c]) * inverses[c] * a.dscale[c]) * share) * a.scale[c] *
                inverses[c];
    });
  };
  return make_kernel(body, layout.bytes);
}

}  // namespace

Prepared prepare_batch_norm(const KernelSpec& spec) {
  return for_dtype(spec, [&]<class T>(T) { return forward<T>(spec); });
}

Prepared prepare_batch_norm_gradient(const KernelSpec& spec) {
  return for_dtype(spec, [&]<class T>(T) { return backward<T>(spec); });
}

}  // namespace hetu::gpu_kernels
