#include "cpu/simd/normalization/normalise_routines.h"

#include "cpu/simd/vector.h"

namespace hetu::simd::HETU_SIMD_LEVEL {
namespace {

void normalise(float* y, const float* x, const float* factors, const float* addend, bool relu, int64_t rows,
               int64_t width) {
  const Floats least = splat(relu ? 0 : -__builtin_inff());
  for (int64_t start = 0; start < rows * width; start += width) {
    for_vectors<float>(width, [&](int64_t i, auto lanes) {
      const auto factor = [&](int64_t which) { return load(factors + which * width + i, lanes); };
      Floats value = (load(x + start + i, lanes) - factor(0)) * factor(1) + factor(2);
      if (addend != nullptr) value += load(addend + start + i, lanes);
      store(y + start + i, value < least ? least : value, lanes);
    });
  }
}

constexpr NormaliseRoutines kRoutines{normalise};

}  // namespace

const NormaliseRoutines& normalise_routines() { return kRoutines; }

}  // namespace hetu::simd::HETU_SIMD_LEVEL
