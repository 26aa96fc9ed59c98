#include "primitives/integer.h"

#include "cpu/kernels/arithmetic.h"

namespace hetu::cpu_kernels {

Prepared prepare_integer_arithmetic(const KernelSpec& spec) {
  const auto function = static_cast<IntegerFunction>(spec.attributes.integer("function"));
  const int64_t count = spec.outputs[0].elements();
  const int parts = parts_for(count, kGrain, spec.threads);
  return make_kernel([=](const Launch& launch) {
    const auto* a = launch.get<int64_t>(0);
    const auto* b = launch.get<int64_t>(1);
    auto* out = launch.get<int64_t>(2);
    parallel_for(count, parts, [&](Range range) {
      for (int64_t i = range.begin; i < range.end; ++i) out[i] = evaluate(function, a[i], b[i]);
    });
  });
}

}  // namespace hetu::cpu_kernels
