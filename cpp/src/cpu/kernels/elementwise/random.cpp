#include <algorithm>

#include "core/philox.h"
#include "cpu/kernels/elementwise/elementwise_kernels.h"
#include "cpu/simd/random_routines.h"

namespace hetu::cpu_kernels {

Prepared prepare_random_uniform(const KernelSpec& spec) {
  const int64_t count = spec.outputs[0].elements();
  const auto number = static_cast<uint64_t>(spec.attributes.integer("number"));
  const int parts = parts_for(count, kGrain / 4, spec.threads);
  return make_kernel([=, &routines = simd::random_routines()](const Launch& launch) {
    const RandomSequence sequence(*launch.get<uint64_t>(0), RandomUse::Node, number,
                                  static_cast<uint64_t>(*launch.get<double>(1)));
    auto* out = launch.get<float>(2);
    parallel_for(ceil_div(count, 4), parts, [&](Range blocks) {
      routines.uniform(out, sequence.key(), sequence.step(), {4 * blocks.begin, std::min(4 * blocks.end, count)});
    });
  });
}

}  // namespace hetu::cpu_kernels
