// With no places, these average.
#include "kernels/sliding.cuh"

namespace hetu::gpu_kernels {
namespace {

Window window_of(const KernelSpec& spec) { return {spec.attributes, spec.attributes.list("kernel")}; }

template <class T>
Prepared forward(const KernelSpec& spec) {
  const Sliding sliding(window_of(spec), spec.inputs[0].shape(), spec.outputs[0].shape());
  const int64_t channels = spec.inputs[0].shape()[1];
  const int64_t count = spec.outputs[0].elements();
  const bool is_max = spec.outputs.size() == 2;
  return make_kernel([=](const Launch& launch) {
    const T* x = launch.get<T>(0);
    T* y = launch.get<T>(1);
    T* places = is_max ? launch.get<T>(2) : nullptr;
    for_each(*launch.stream, count, [=] __device__(int64_t i) {
      const T* channel = x + i % channels;
      double sum = 0;
      T best = 0;
      int64_t place = -1;
      sliding.for_inputs(i / channels, [&](int64_t pixel, int64_t tap) {
        const T value = channel[pixel * channels];
        sum += value;
        if (place >= 0 && !(value > best) && !std::isnan(value)) return;
        best = value;
        place = tap;
      });
      y[i] = places != nullptr ? best : static_cast<T>(sum / static_cast<double>(sliding.taps()));
      if (places != nullptr) places[i] = static_cast<T>(place);
    });
  });
}

// Each input gathers from the windows over it, which needs no atomics.
template <class T>
Prepared backward(const KernelSpec& spec) {
  const Sliding sliding(window_of(spec), spec.outputs[0].shape(), spec.inputs[0].shape());
  const int64_t channels = spec.inputs[0].shape()[1];
  const int64_t count = spec.outputs[0].elements();
  const size_t inputs = spec.inputs.size();
  return make_kernel([=](const Launch& launch) {
    const T* g = launch.get<T>(0);
    const T* places = inputs == 2 ? launch.get<T>(1) : nullptr;
    T* dx = launch.get<T>(inputs);
    for_each(*launch.stream, count, [=] __device__(int64_t i) {
      const int64_t channel = i % channels;
      T sum = 0;
      sliding.for_outputs(i / channels, [&](int64_t pixel, int64_t tap) {
        const int64_t from = pixel * channels + channel;
        if (places == nullptr || places[from] == static_cast<T>(tap)) sum += g[from];
      });
      dx[i] = places != nullptr ? sum : sum / static_cast<T>(sliding.taps());
    });
  });
}

}  // namespace

Prepared prepare_pool(const KernelSpec& spec) {
  return for_dtype(spec, [&]<class T>(T) { return forward<T>(spec); });
}

Prepared prepare_pool_gradient(const KernelSpec& spec) {
  return for_dtype(spec, [&]<class T>(T) { return backward<T>(spec); });
}

}  // namespace hetu::gpu_kernels
