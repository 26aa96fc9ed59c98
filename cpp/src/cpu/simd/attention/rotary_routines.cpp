#include "cpu/simd/attention/rotary_routines.h"

#include "cpu/simd/stored_vector.h"

namespace hetu::simd::HETU_SIMD_LEVEL {
namespace {

Doubles nearest_whole(Doubles x) {
  // From 2^52 on, a double has no fraction.
  const Doubles rounder = x < 0 ? splat(-0x1p52) : splat(0x1p52);
  return ((x < 0x1p52) & (x > -0x1p52)) ? (x + rounder) - rounder : x;
}

void cosines_and_sines(float* cosines, float* sines, double position, const double* frequencies, int64_t count) {
  using HalfFloats [[gnu::vector_size(kVectorBytes / 2)]] = float;
  for (int64_t i = 0; i < count; i += kLanes<float>) {
    // The angle is some quarter turns and a rest of at most an eighth, for which floats are enough.
    HalfFloats quarter_halves[2];
    HalfFloats rest_halves[2];
    for (int half = 0; half < 2; ++half) {
      const Doubles turns = load(frequencies + i + half * kLanes<double>) * position;
      const Doubles quarters = (turns - nearest_whole(turns)) * 4;
      const Doubles whole = nearest_whole(quarters);
      quarter_halves[half] = __builtin_convertvector(whole, HalfFloats);
      rest_halves[half] = __builtin_convertvector((quarters - whole) * 1.5707963267948966, HalfFloats);
    }
    const auto quarters = __builtin_bit_cast(Floats, quarter_halves);
    const auto r = __builtin_bit_cast(Floats, rest_halves);
    const Floats square = r * r;
    // Taylor's series.
    const Floats sine =
        r + r * square * (-1.0F / 6 + square * (1.0F / 120 + square * (-1.0F / 5040 + square * (1.0F / 362880))));
    const Floats cosine =
        1 + square * (-0.5F + square * (1.0F / 24 + square * (-1.0F / 720 + square * (1.0F / 40320))));
    const auto odd = quarters * quarters == 1;
    const Floats sign = odd ? quarters : 1 - quarters * quarters * 0.5F;
    store(cosines + i, (odd ? -sine : cosine) * sign);
    store(sines + i, (odd ? cosine : sine) * sign);
  }
}

Floats neighbours(Floats x) {
  Floats swapped{};
#pragma GCC unroll 16
  for (int lane = 0; lane < kLanes<float>; ++lane) swapped[lane] = x[lane ^ 1];
  return swapped;
}

template <class To, class From>
[[gnu::always_inline]] inline void rotate_vector(To* y, const From* x, int64_t width, const float* cosines,
                                                 const float* sines, bool interleaved) {
  if (interleaved) {
    return for_vectors<float>(width, [&](int64_t i, auto lanes) {
      const Floats pairs = load_floats(x + i, lanes);
      store_floats(y + i, pairs * load(cosines + i) + neighbours(pairs) * load(sines + i), lanes);
    });
  }
  const int64_t half = width / 2;
  for_vectors<float>(half, [&](int64_t i, auto lanes) {
    const Floats first = load_floats(x + i, lanes);
    const Floats second = load_floats(x + half + i, lanes);
    const Floats cosine = load(cosines + i);
    const Floats sine = load(sines + i);
    store_floats(y + i, first * cosine + second * sine, lanes);
    store_floats(y + half + i, second * cosine - first * sine, lanes);
  });
}

void rotate(HeadVectors y, HeadVectors x, int64_t heads, Rows positions, const float* cosines, const float* sines,
            int64_t table_row, bool interleaved) {
  // The inner loop follows the memory.
  struct Loop {
    int64_t count, y, x, table;
  };
  const Loop by_head{heads, y.head, x.head, 0};
  const Loop by_position{positions.count, y.position, x.position, table_row};
  const Loop outer = y.head < y.position ? by_position : by_head;
  const Loop inner = y.head < y.position ? by_head : by_position;
  with_elements(y.first, [&](auto* to) {
    with_elements(x.first, [&](const auto* from) {
      for (int64_t i = 0; i < outer.count; ++i) {
        for (int64_t j = 0; j < inner.count; ++j) {
          const int64_t row = i * outer.table + j * inner.table;
          rotate_vector(to + i * outer.y + j * inner.y, from + i * outer.x + j * inner.x, positions.width,
                        cosines + row, sines + row, interleaved);
        }
      }
    });
  });
}

constexpr RotaryRoutines kRotaryRoutines{cosines_and_sines, rotate};

}  // namespace

const RotaryRoutines& rotary_routines() { return kRotaryRoutines; }

}  // namespace hetu::simd::HETU_SIMD_LEVEL
