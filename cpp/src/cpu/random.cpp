#include <algorithm>

#include "core/philox.h"
#include "cpu/kernels.h"

namespace hetu::cpu_kernels {

Prepared prepare_random_uniform(const KernelSpec& spec) {
  const int64_t count = spec.outputs[0].elements();
  const auto number = static_cast<uint64_t>(spec.attributes.integer("number"));
  const int parts = parts_for(count, kGrain / 4, spec.threads);
  return make_kernel([=](const Launch& launch) {
    const RandomSequence sequence(*launch.get<uint64_t>(0), RandomUse::Node, number,
                                  static_cast<uint64_t>(*launch.get<double>(1)));
    auto* out = launch.get<float>(2);
    parallel_for(ceil_div(count, 4), parts, [&](Range blocks) {
      for (int64_t block = blocks.begin; block < blocks.end; ++block) {
        const PhiloxWords words = sequence.block(static_cast<uint64_t>(block));
        const int64_t used = std::min<int64_t>(4, count - 4 * block);
        std::transform(words.begin(), words.begin() + used, out + 4 * block, unit_interval);
      }
    });
  });
}

}  // namespace hetu::cpu_kernels
