// How attention reads and writes half precision, a block at a time, and makes the factors of bf16 products.
#pragma once

#include "cpu/simd/attention/attention_blocks.h"
#include "cpu/simd/lookahead.h"
#include "cpu/simd/shifted_exp.h"
#include "cpu/simd/stored_vector.h"

namespace hetu::simd::HETU_SIMD_LEVEL::attention {

template <class T>
bool is_half(StoredMatrix<T> x) {
  return x.format != FloatFormat::Float32;
}

template <class T>
int64_t element_bytes(StoredMatrix<T> x) {
  return is_half(x) ? 2 : int64_t{sizeof(T)};
}

template <class T>
StoredMatrix<T> from(StoredMatrix<T> x, int64_t row, int64_t column = 0) {
  return {static_cast<char*>(x.data) + (row * x.row + column * x.column) * element_bytes(x), x.row, x.column, x.format};
}

/// Only if it is not in half precision.
template <class T>
HeadMatrix<T> in_place(StoredMatrix<T> x) {
  return {static_cast<T*>(x.data), x.row, x.column};
}

template <class T>
[[gnu::noinline]] HeadMatrix<T> packed(T* to, StoredMatrix<T> x, int64_t rows, int64_t width, T factor = 1) {
  if (!is_half(x)) return packed(to, in_place(x), rows, width, factor);
  const int64_t stride = packed_stride<T>(width);
  if constexpr (__is_same(T, float)) {
    with_elements({x.data, x.format}, [&](const auto* data) {
      for (int64_t row = 0; row < rows; ++row, data += x.row) {
        for_vectors<T>(width, [&](int64_t i, auto lanes) {
          Floats values{};
          if (x.column == 1) values = load_floats(data + i, lanes);
          for (int64_t lane = 0; x.column != 1 && lane < count_of<T>(lanes); ++lane) {
            values[lane] = load_floats(data + (i + lane) * x.column, FirstLanes{1})[0];
          }
          store(to + row * stride + i, values * factor);
        });
      }
    });
  }
  return {to, stride, 1};
}

/// Fetches the rows of the first block of `keys`, if there are any.
template <class T>
Lookahead block_ahead(StoredMatrix<T> x, Span keys, int64_t width, int64_t turns) {
  if (x.column != 1 || keys.begin >= keys.end) return {};
  const int64_t bytes = element_bytes(x);
  return {
      from(x, keys.begin).data, {1, 0}, {smaller(kBlock, keys.end - keys.begin), x.row * bytes}, width * bytes, turns};
}

/// `x` where it lies, or widened into `scratch`.
template <class T>
HeadMatrix<T> readable(T* scratch, StoredMatrix<T> x, int64_t rows, int64_t width) {
  if (!is_half(x)) return in_place(x);
  if (x.row != 0) return packed(scratch, x, rows, width);
  return {packed(scratch, x, 1, width).data, 0, 1};
}

template <class T>
[[gnu::noinline]] void write_rows(StoredMatrix<T> to, HeadMatrix<T> source, Rows rows) {
  const auto write = [&](auto* data, const auto& put) {
    for (int64_t row = 0; row < rows.count; ++row, data += to.row) {
      const T* values = from(source, row).data;
      if (to.column == 1)
        for_vectors<T>(rows.width, [&](int64_t i, auto lanes) { put(data + i, load(values + i, lanes), lanes); });
      for (int64_t i = 0; to.column != 1 && i < rows.width; ++i)
        put(data + i * to.column, splat(values[i]), FirstLanes{1});
    }
  };
  if constexpr (__is_same(T, float)) {
    with_elements({to.data, to.format}, [&](auto* data) {
      write(data, [](auto* place, Floats values, auto lanes) { store_floats(place, values, lanes); });
    });
  } else {
    write(in_place(to).data, [](T* place, Vector<T> values, auto lanes) { store(place, values, lanes); });
  }
}

/// As `for_exponentials`. Weights that will be rounded to bf16 need only be right to 1e-4, which takes half the steps.
template <class Factor, class T, class Use>
[[gnu::always_inline]] inline void for_weights(const T* scores, int64_t end, int64_t step, Vector<T> shift,
                                               const Use& use) {
#ifdef __AVX512F__
  if constexpr (__is_same(Factor, Bf16Pair)) {
#pragma GCC unroll 4
    for (int64_t i = 0; i < end; i += step) {
      const Floats x = (load(scores + i) - shift) * 1.44269504F;
      const Floats fraction = _mm512_maskz_reduce_ps(0xffff, x, _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC);
      const Floats power = ((fraction * 0.07706704F + 0.22764499F) * fraction + 0.69511679F) * fraction + 1;
      use(i, _mm512_maskz_scalef_ps(_mm512_cmp_ps_mask(x, splat(kVanishing<T> * 1.44269504F), _CMP_NLT_UQ), power, x));
    }
    return;
  }
#endif
  for_exponentials(scores, end, step, shift, use);
}

/// `x` as the factor of a product that runs down its columns. Its rows are whole vectors. Unless that is `x` itself, it
/// is written to `to`, which may be the memory of `x`.
template <class Factor, class T>
HeadMatrix<Factor> factor_down(T* to, HeadMatrix<T> x, int64_t rows, int64_t width) {
  if constexpr (__is_same(Factor, T)) {
    return x;
  } else {
    for (int64_t row = 0; row < rows; row += 2) {
      const T* early = from(x, row).data;
      for (int64_t i = 0; i < width; i += kLanes<T>) {
        const Floats late = row + 1 < rows ? load(early + x.row + i) : Floats{};
        store(to + row / 2 * x.row + i, floats_of(to_bf16_pairs(load(early + i), late)));
      }
    }
    return {reinterpret_cast<Factor*>(to), x.row, 1};
  }
}

/// The same for a product that runs along its rows, always in place.
template <class Factor, class T>
HeadMatrix<Factor> factor_across(HeadMatrix<T> x, int64_t rows, int64_t width) {
  if constexpr (__is_same(Factor, T)) {
    return x;
  } else {
    for (int64_t row = 0; row < rows; ++row) {
      T* values = from(x, row).data;
      for (int64_t i = 0; i < width; i += 2 * kLanes<T>) {
        const Floats late = i + kLanes<T> < width ? load(values + i + kLanes<T>) : Floats{};
        store(values + i / 2, floats_of(to_bf16_run(load(values + i), late)));
      }
    }
    return {reinterpret_cast<Factor*>(x.data), x.row, 1};
  }
}

}  // namespace hetu::simd::HETU_SIMD_LEVEL::attention
