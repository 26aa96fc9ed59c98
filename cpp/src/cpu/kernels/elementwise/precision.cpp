#include <cmath>

#include "cpu/kernels/elementwise/elementwise_kernels.h"
#include "primitives/precision/autoflex.h"

namespace hetu::cpu_kernels {

Prepared prepare_sum_squares(const KernelSpec& spec) {
  const int64_t count = spec.inputs[0].elements();
  const int parts = parts_for(count, kGrain, spec.threads);
  WorkspaceLayout layout;
  const auto partial = layout.add<double>(1, parts);
  const auto body = [=, sum_squares = simd::routines<float>().sum_squares](const Launch& launch) {
    parallel_parts(parts, [&](int part) {
      const Range share = share_of(count, part, parts);
      *partial.in(launch, part) = sum_squares(launch.get<float>(0) + share.begin, share.size());
    });
    double& total = *launch.get<double>(1) = 0;
    for (int part = 0; part < parts; ++part) total += *partial.in(launch, part);
  };
  return make_kernel(body, layout.bytes);
}

Prepared prepare_check_nan(const KernelSpec& spec) {
  const auto prepare = [count = spec.inputs[0].elements()]<class T>(T) {
    return make_kernel([=](const Launch& launch) {
      const T* x = launch.get<T>(0);
      int found = 0;
#pragma omp simd reduction(| : found)
      for (int64_t i = 0; i < count; ++i) found |= std::isnan(x[i]) ? 1 : 0;
      if (found != 0) record_fault(launch, Fault::kNotANumber);
    });
  };
  return spec.inputs[0].dtype() == DType::Float64 ? prepare(double{}) : prepare(float{});
}

Prepared prepare_autoflex(const KernelSpec& /*spec*/) {
  return make_kernel([](const Launch& launch) {
    Autoflex& next = *launch.get<Autoflex>(2) = *launch.get<Autoflex>(0);
    *launch.get<float>(3) = static_cast<float>(next.write(*launch.get<float>(1)));
  });
}

}  // namespace hetu::cpu_kernels
