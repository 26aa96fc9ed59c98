// For what cuDNN does not take. A channels-last batch is a matrix with a column for each channel, and is never empty.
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
    const T* x = launch.get<T>(0);
    const T* scale = launch.get<T>(1);
    const T* bias = launch.get<T>(2);
    T* y = launch.get<T>(3);
    T* means = launch.get<T>(4);
    T* variances = launch.get<T>(5);
    Pair* lines = line_array.in(launch);  // each channel's mean and slope
    // Distances from the first row, summed in double, lose nothing to a large mean.
    sums.run(launch, [=] __device__(int64_t row, int64_t c) {
      const double distance = static_cast<double>(x[row * channels + c]) - x[c];
      return Pair{distance, distance * distance};
    }, [=] __device__(int64_t c, Pair sum) {
      const double shift = sum.first / static_cast<double>(rows);
      const double spread = sum.second / static_cast<double>(rows) - shift * shift;
      const double variance = spread < 0 ? 0 : spread;
      means[c] = static_cast<T>(x[c] + shift);
      variances[c] = static_cast<T>(variance);
      lines[c] = {x[c] + shift, scale[c] / std::sqrt(variance + eps)};
    });
    for_each(*launch.stream, rows * channels, [=] __device__(int64_t i) {
      const int64_t c = i % channels;
      y[i] = static_cast<T>((x[i] - lines[c].first) * lines[c].second + bias[c]);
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
    const T* g = launch.get<T>(0);
    const T* x = launch.get<T>(1);
    const T* scale = launch.get<T>(2);
    const T* means = launch.get<T>(3);
    const T* variances = launch.get<T>(4);
    T* dx = launch.get<T>(5);
    T* dscale = launch.get<T>(6);
    T* dbias = launch.get<T>(7);
    T* inverses = inverse_array.in(launch);
    sums.run(launch, [=] __device__(int64_t row, int64_t c) {
      const T gradient = g[row * channels + c];
      return Pair{gradient * (x[row * channels + c] - means[c]), gradient};
    }, [=] __device__(int64_t c, Pair sum) {
      const double inverse = 1 / std::sqrt(variances[c] + eps);
      inverses[c] = static_cast<T>(inverse);
      dscale[c] = static_cast<T>(sum.first * inverse);
      dbias[c] = static_cast<T>(sum.second);
    });
    const auto share = static_cast<T>(1 / static_cast<double>(rows));
    for_each(*launch.stream, rows * channels, [=] __device__(int64_t i) {
      const int64_t c = i % channels;
      dx[i] = (g[i] - (dbias[c] + (x[i] - means[c]) * inverses[c] * dscale[c]) * share) * scale[c] * inverses[c];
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
