// Convolution by its definition, for what cuDNN does not take: float64, empty or huge tensors, and odd geometries.
// Filters are channels-last too: (output, tap, channel).
#include "backend/convolution_problem.h"
#include "kernels/reduce.cuh"
#include "kernels/sliding.cuh"

namespace hetu::gpu_kernels {
namespace {

struct Geometry {
  explicit Geometry(const Convolution& p)
      : sliding(p.window, p.x.shape, p.y.shape),
        x_channels(p.x.shape[1]),
        y_channels(p.y.shape[1]),
        group_inputs(p.filter.shape[1]),
        group_outputs(p.y.shape[1] / p.window.groups) {}

  Sliding sliding;
  int64_t x_channels;
  int64_t y_channels;
  int64_t group_inputs;
  int64_t group_outputs;
};

template <class T>
void find_y(Stream& stream, Geometry g, const T* x, const T* filter, T* y, int64_t count) {
  for_each(stream, count, [=] __device__(int64_t i) {
    const int64_t output = i % g.y_channels;
    double sum = 0;
    g.sliding.for_inputs(i / g.y_channels, [&](int64_t pixel, int64_t tap) {
      const T* inputs = x + pixel * g.x_channels + output / g.group_outputs * g.group_inputs;
      const T* weights = filter + (output * g.sliding.taps() + tap) * g.group_inputs;
      for (int64_t c = 0; c < g.group_inputs; ++c) sum += inputs[c] * weights[c];
    });
    y[i] = static_cast<T>(sum);
  });
}

template <class T>
void find_x(Stream& stream, Geometry g, T* x, const T* filter, const T* y, int64_t count) {
  for_each(stream, count, [=] __device__(int64_t i) {
    const int64_t first_output = i % g.x_channels / g.group_inputs * g.group_outputs;
    const int64_t c = i % g.group_inputs;
    double sum = 0;
    g.sliding.for_outputs(i / g.x_channels, [&](int64_t pixel, int64_t tap) {
      for (int64_t output = first_output; output < first_output + g.group_outputs; ++output) {
        sum += y[pixel * g.y_channels + output] * filter[(output * g.sliding.taps() + tap) * g.group_inputs + c];
      }
    });
    x[i] = static_cast<T>(sum);
  });
}

template <class T>
void find_filter(const Launch& launch, const ColumnSums& sums, Geometry g, const T* x, T* filter, const T* y) {
  sums.run(launch, [=] __device__(int64_t pixel, int64_t i) {
    const int64_t output = i / g.group_inputs / g.sliding.taps();
    const int64_t input = g.sliding.input_at(pixel, i / g.group_inputs % g.sliding.taps());
    const int64_t channel = output / g.group_outputs * g.group_inputs + i % g.group_inputs;
    return Pair{input < 0 ? 0 : x[input * g.x_channels + channel] * y[pixel * g.y_channels + output], 0};
  }, [=] __device__(int64_t i, Pair sum) { filter[i] = static_cast<T>(sum.first); });
}

template <class T>
Prepared prepare(const Convolution& p) {
  using enum Convolution::Unknown;
  WorkspaceLayout layout;
  const int64_t pixels = p.y.shape[0] * p.y.shape[2] * p.y.shape[3];
  const ColumnSums sums(layout, p.unknown == Filter ? pixels : 0, p.filter.shape.elements());
  const auto body = [=, geometry = Geometry(p)](const Launch& launch) {
    T* x = launch.get<T>(p.x.argument);
    T* filter = launch.get<T>(p.filter.argument);
    T* y = launch.get<T>(p.y.argument);
    if (p.unknown == Y) find_y<T>(*launch.stream, geometry, x, filter, y, p.y.shape.elements());
    if (p.unknown == X) find_x<T>(*launch.stream, geometry, x, filter, y, p.x.shape.elements());
    if (p.unknown == Filter) find_filter<T>(launch, sums, geometry, x, filter, y);
  };
  return make_kernel(body, layout.bytes);
}

}  // namespace

Prepared prepare_direct_convolution(const KernelSpec& spec) {
  return for_dtype(spec, [&]<class T>(T) { return prepare<T>(Convolution(spec)); });
}

}  // namespace hetu::gpu_kernels
