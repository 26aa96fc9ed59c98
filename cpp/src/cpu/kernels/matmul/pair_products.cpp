#include "cpu/kernels/matmul/matmul.h"
#include "cpu/simd/matmul/pair_routines.h"

namespace hetu::cpu_kernels {

Prepared prepare_pair_products(const KernelSpec& spec) {
  const Shape& x = spec.inputs.back().shape();
  const simd::Pairs pairs{x[1], x[2], spec.attributes.integer("offset")};
  const bool is_gradient = spec.inputs.size() == 2;
  const int64_t stride = (is_gradient ? spec.inputs[0] : spec.outputs[0]).strides[0];
  const int parts = parts_for(x.elements(), kGrain, spec.threads);
  WorkspaceLayout layout;
  const auto scratch = layout.add<float>(pairs.scratch(), parts);
  const auto body = [=, batch = x[0], size = x[1] * x[2], routines = simd::pair_routines()](const Launch& launch) {
    parallel_parts(parts, [&](int part) {
      const Range own = share_of(batch, part, parts);
      for (int64_t i = own.begin; i < own.end; ++i) {
        if (is_gradient)
          routines.gradient(launch.get<float>(2) + i * size, launch.get<float>(0) + i * stride,
                            launch.get<float>(1) + i * size, pairs, scratch.in(launch, part));
        else
          routines.products(launch.get<float>(1) + i * stride, launch.get<float>(0) + i * size, pairs,
                            scratch.in(launch, part));
      }
    });
  };
  return make_kernel(body, layout.bytes);
}

}  // namespace hetu::cpu_kernels
