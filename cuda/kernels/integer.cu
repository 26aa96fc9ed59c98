#include "kernels/launch.cuh"
#include "primitives/integer.h"

namespace hetu::gpu_kernels {

Prepared prepare_integer_arithmetic(const KernelSpec& spec) {
  const auto function = static_cast<IntegerFunction>(spec.attributes.integer("function"));
  const int64_t count = spec.outputs[0].elements();
  return make_kernel([=](const Launch& launch) {
    const auto* a = launch.get<int64_t>(0);
    const auto* b = launch.get<int64_t>(1);
    auto* out = launch.get<int64_t>(2);
    for_each(*launch.stream, count, [=] __device__(int64_t i) { out[i] = evaluate(function, a[i], b[i]); });
  });
}

}  // namespace hetu::gpu_kernels
