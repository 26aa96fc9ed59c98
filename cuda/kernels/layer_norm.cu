#include "kernels/norm_arguments.h"
#include "kernels/reduce.cuh"

namespace hetu::gpu_kernels {
namespace {

template <class T>
Prepared forward(const KernelSpec& spec) {
  const int64_t rows = spec.inputs[0].shape()[0];
  const int64_t width = spec.inputs[0].shape()[1];
  const double eps = spec.attributes.number("eps");
  return make_kernel([=](const Launch& launch) {
    const NormArguments<T> a(launch);
    for_each_row(*launch.stream, rows, width, [=] __device__(int64_t row) {
      const T* in = a.x + row * width;
      const auto count = static_cast<double>(width);
      const auto mean = static_cast<T>(sum_of_row(width, [&](int64_t i) { return in[i]; }) / count);
      const auto variance =
          static_cast<T>(sum_of_row(width, [&](int64_t i) { return (in[i] - mean) * (in[i] - mean); }) / count);
      const auto factor = static_cast<T>(1 / std::sqrt(variance + eps));
      along_row(width, [&](int64_t i) { a.y[row * width + i] = (in[i] - mean) * factor * a.scale[i] + a.bias[i]; });
      if (threadIdx.x != 0) return;
      a.means[row] = mean;
      a.variances[row] = variance;
    });
  });
}

template <class T>
Prepared backward(const KernelSpec& spec) {
  const int64_t rows = spec.inputs[0].shape()[0];
  const int64_t width = spec.inputs[0].shape()[1];
  const double eps = spec.attributes.number("eps");
  WorkspaceLayout layout;
  const ColumnSums sums(layout, rows, width);
  const auto factor_array = layout.add<T>(rows);
  const auto body = [=](const Launch& launch) {
    const NormGradientArguments<T> a(launch);
    T* factors = factor_array.in(launch);
    for_each_row(*launch.stream, rows, width, [=] __device__(int64_t row) {
      const T mean = a.means[row];
      const auto factor = static_cast<T>(1 / std::sqrt(a.variances[row] + eps));
      const auto normalised = [&](int64_t i) { return (a.x[row * width + i] - mean) * factor; };
      const auto scaled = [&](int64_t i) { return a.dy[row * width + i] * a.scale[i]; };
      const auto count = static_cast<double>(width);
      const auto shift = static_cast<T>(sum_of_row(width, scaled) / count);
      const auto slope =
          static_cast<T>(sum_of_row(width, [&](int64_t i) { return scaled(i) * normalised(i); }) / count);
      along_row(width,
                [&](int64_t i) { a.dx[row * width + i] = (scaled(i) - shift - normalised(i) * slope) * factor; });
      if (threadIdx.x == 0) factors[row] = factor;
    });
    sums.run(launch, [=] __device__(int64_t row, int64_t i) {
      const T gradient = a.dy[row * width + i];
      return Pair{gradient * (a.x[row * width + i] - a.means[row]) * factors[row], gradient};
    }, [=] __device__(int64_t i, Pair sum) {
      a.dscale[i] = static_cast<T>(sum.first);
      a.dbias[i] = static_cast<T>(sum.second);
    });
  };
  return make_kernel(body, layout.bytes);
}

}  // namespace

Prepared prepare_layer_norm(const KernelSpec& spec) {
  return for_dtype(spec, [&]<class T>(T) { return forward<T>(spec); });
}

Prepared prepare_layer_norm_gradient(const KernelSpec& spec) {
  return for_dtype(spec, [&]<class T>(T) { return backward<T>(spec); });
}

}  // namespace hetu::gpu_kernels
