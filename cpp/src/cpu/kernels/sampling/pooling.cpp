#include "cpu/kernels/sampling/sampling_kernels.h"
#include "cpu/simd/sampling/pooling_routines.h"
#include "primitives/window.h"

namespace hetu::cpu_kernels {
namespace {

simd::Pooling pooling_of(const KernelSpec& spec, const Shape& input, const Shape& output) {
  const Window window(spec.attributes, spec.attributes.list("kernel"));
  const auto direction = [&](int d) {
    return simd::Pooling::Direction{input[2 + d], output[2 + d], window.kernel[d], window.stride[d], window.padding[d]};
  };
  return {direction(0), direction(1), input[1]};
}

int64_t lines_of(const View& images) { return images.shape()[0] * images.shape()[2]; }

}  // namespace

Prepared prepare_pool(const KernelSpec& spec) {
  const simd::Pooling pooling = pooling_of(spec, spec.inputs[0].shape(), spec.outputs[0].shape());
  const int64_t lines = lines_of(spec.outputs[0]);
  const int parts = parts_for(spec.inputs[0].elements(), kGrain, spec.threads);
  const bool is_max = spec.outputs.size() == 2;
  return for_dtype(spec, [&]<class T>(T) {
    return make_kernel([=, &routines = simd::pooling_routines<T>()](const Launch& launch) {
      parallel_for(lines, parts, [&](Range range) {
        routines.pool(launch.get<T>(1), is_max ? launch.get<T>(2) : nullptr, launch.get<T>(0), pooling,
                      {range.begin, range.end});
      });
    });
  });
}

Prepared prepare_pool_gradient(const KernelSpec& spec) {
  const simd::Pooling pooling = pooling_of(spec, spec.outputs[0].shape(), spec.inputs[0].shape());
  const int64_t lines = lines_of(spec.outputs[0]);
  const int parts = parts_for(spec.outputs[0].elements(), kGrain, spec.threads);
  const size_t inputs = spec.inputs.size();
  return for_dtype(spec, [&]<class T>(T) {
    return make_kernel([=, &routines = simd::pooling_routines<T>()](const Launch& launch) {
      parallel_for(lines, parts, [&](Range range) {
        routines.pool_gradient(launch.get<T>(inputs), launch.get<T>(0), inputs == 2 ? launch.get<T>(1) : nullptr,
                               pooling, {range.begin, range.end});
      });
    });
  });
}

}  // namespace hetu::cpu_kernels
