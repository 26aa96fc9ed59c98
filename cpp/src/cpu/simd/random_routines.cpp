#include "cpu/simd/random_routines.h"

#include "cpu/simd/philox_lanes.h"

namespace hetu::simd::HETU_SIMD_LEVEL {
namespace {

void uniform(float* out, uint64_t key, uint64_t step, Span elements) {
  for (int64_t first = elements.begin; first < elements.end; first += kDrawsAtOnce, out += kDrawsAtOnce) {
    float last[kDrawsAtOnce];
    const int64_t left = elements.end - first;
    draw_blocks(left < kDrawsAtOnce ? last : out, key, step, static_cast<uint64_t>(first / 4));
    if (left < kDrawsAtOnce) __builtin_memcpy(out, last, static_cast<uint64_t>(left) * sizeof(float));
  }
}

constexpr RandomRoutines kRoutines{uniform};

}  // namespace

const RandomRoutines& random_routines() { return kRoutines; }

}  // namespace hetu::simd::HETU_SIMD_LEVEL
