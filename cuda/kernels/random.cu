#include "core/philox.h"
#include "kernels/launch.cuh"
#include "primitives/primitives.h"

namespace hetu::gpu_kernels {

// The seed and the step are read on the device, so a replayed launch draws new numbers.
Prepared prepare_random_uniform(const KernelSpec& spec) {
  const int64_t count = spec.outputs[0].elements();
  const auto number = static_cast<uint64_t>(spec.attributes.integer("number"));
  const Runs draws = draws_in(spec.attributes);
  return make_kernel([=](const Launch& launch) {
    const auto* seed = launch.get<uint64_t>(0);
    const auto* step = launch.get<double>(1);
    auto* out = launch.get<float>(2);
    for_each(*launch.stream, ceil_div(count, 4), [=] __device__(int64_t block) {
      const RandomSequence sequence(*seed, RandomUse::Node, number, static_cast<uint64_t>(*step));
      PhiloxWords words{};
      int64_t drawn = -1;
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const int64_t place = draws.place_of(4 * block + i);
        if (place / 4 != drawn) words = sequence.block(static_cast<uint64_t>(place / 4));
        drawn = place / 4;
        // An index that varies would move the words out of the registers.
        const int64_t word = place % 4;
        const uint32_t draw = word < 2 ? (word == 0 ? words[0] : words[1]) : (word == 2 ? words[2] : words[3]);
        if (4 * block + i < count) out[4 * block + i] = unit_interval(draw);
      }
    });
  });
}

}  // namespace hetu::gpu_kernels
