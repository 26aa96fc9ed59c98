#include "core/philox.h"
#include "kernels/launch.cuh"

namespace hetu::gpu_kernels {

// The seed and the step are read on the device, so a replayed launch draws new numbers.
Prepared prepare_random_uniform(const KernelSpec& spec) {
  const int64_t count = spec.outputs[0].elements();
  const auto number = static_cast<uint64_t>(spec.attributes.integer("number"));
  return make_kernel([=](const Launch& launch) {
    const auto* seed = launch.get<uint64_t>(0);
    const auto* step = launch.get<double>(1);
    auto* out = launch.get<float>(2);
    for_each(*launch.stream, ceil_div(count, 4), [=] __device__(int64_t block) {
      const RandomSequence sequence(*seed, RandomUse::Node, number, static_cast<uint64_t>(*step));
      const PhiloxWords words = sequence.block(static_cast<uint64_t>(block));
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        if (4 * block + i < count) out[4 * block + i] = unit_interval(words[static_cast<size_t>(i)]);
      }
    });
  });
}

}  // namespace hetu::gpu_kernels
