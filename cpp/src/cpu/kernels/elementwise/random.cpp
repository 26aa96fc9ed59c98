#include <algorithm>

#include "core/philox.h"
#include "cpu/kernels/elementwise/elementwise_kernels.h"
#include "cpu/simd/random_routines.h"
#include "primitives/primitives.h"

namespace hetu::cpu_kernels {

Prepared prepare_random_uniform(const KernelSpec& spec) {
  const int64_t count = spec.outputs[0].elements();
  const auto number = static_cast<uint64_t>(spec.attributes.integer("number"));
  const Runs draws = draws_in(spec.attributes);
  const int parts = parts_for(count, kGrain / 4, spec.threads);
  return make_kernel([=, &routines = simd::random_routines()](const Launch& launch) {
    const RandomSequence sequence(*launch.get<uint64_t>(0), RandomUse::Node, number,
                                  static_cast<uint64_t>(*launch.get<double>(1)));
    auto* out = launch.get<float>(2);
    const auto draw_run = [&](int64_t place, int64_t first, int64_t length) {
      // The routine starts at a block.
      for (; place % 4 != 0 && length > 0; ++place, --length)
        out[first++] = unit_interval(sequence.block(static_cast<uint64_t>(place / 4))[static_cast<size_t>(place % 4)]);
      routines.uniform(out + first, sequence.key(), sequence.step(), {place, place + length});
    };
    parallel_for(ceil_div(count, 4), parts,
                 [&](Range blocks) { draws.for_each(4 * blocks.begin, std::min(4 * blocks.end, count), draw_run); });
  });
}

}  // namespace hetu::cpu_kernels
