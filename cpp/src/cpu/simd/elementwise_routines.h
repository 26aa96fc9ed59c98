// The elementwise table as loops, and copies.
#pragma once

#include "cpu/simd/routines.h"
#include "cpu/simd/vector_math.h"

namespace hetu::simd::HETU_SIMD_LEVEL {

namespace formulas {

#define HETU_FORMULA(name, arity, formula, ...)                                                           \
  struct name {                                                                                           \
    static constexpr int kArity = arity;                                                                  \
    template <class T, class V>                                                                           \
    static V apply(V a, [[maybe_unused]] V b, [[maybe_unused]] V c) {                                     \
      [[maybe_unused]] const auto constant = [](double number) { return splat(static_cast<T>(number)); }; \
      return formula;                                                                                     \
    }                                                                                                     \
  };
HETU_ELEMENTWISE_TABLE(HETU_FORMULA)
#undef HETU_FORMULA

}  // namespace formulas

template <class T, class Formula>
void map(T* out, const Source<T>* sources, int64_t count) {
  const Source<T> a = sources[0];
  const Source<T> b = sources[Formula::kArity > 1 ? 1 : 0];
  const Source<T> c = sources[Formula::kArity > 2 ? 2 : 0];
  for_vectors<T>(count, [&](int64_t i, auto lanes) {
    const auto read = [&](const Source<T>& source) { return load(source.data + (i & source.mask), lanes); };
    store(out + i, Formula::template apply<T>(read(a), read(b), read(c)), lanes);
  });
}

// In squares, so that a transposition uses all of each cache line that it touches.
template <class T>
void copy_scattered(T* to, Strides2d to_strides, const T* from, Strides2d from_strides, Rows block) {
  constexpr int64_t kSide = 16;
  for (int64_t top = 0; top < block.count; top += kSide) {
    for (int64_t left = 0; left < block.width; left += kSide) {
      const int64_t right = smaller(left + kSide, block.width);
      for (int64_t row = top; row < smaller(top + kSide, block.count); ++row) {
        for (int64_t column = left; column < right; ++column) {
          __builtin_memcpy(to + row * to_strides.row + column * to_strides.column,
                           from + row * from_strides.row + column * from_strides.column, sizeof(T));
        }
      }
    }
  }
}

template <class T>
void copy_block(T* to, Strides2d to_strides, const T* from, Strides2d from_strides, Rows block) {
  if (to_strides.column != 1 || from_strides.column < 0 || from_strides.column > 1 || block.width < kLanes<T>) {
    copy_scattered(to, to_strides, from, from_strides, block);
    return;
  }
  // The last vector of a row overlaps the one before it.
  const int64_t last = block.width - kLanes<T>;
  for (int64_t row = 0; row < block.count; ++row, to += to_strides.row, from += from_strides.row) {
    if (from_strides.column == 1) {
      for (int64_t i = 0; i < last; i += kLanes<T>) store(to + i, load(from + i));
      store(to + last, load(from + last));
      continue;
    }
    T value;
    __builtin_memcpy(&value, from, sizeof value);
    Vector<T> repeated{};
    for (int lane = 0; lane < kLanes<T>; ++lane) repeated[lane] = value;
    for (int64_t i = 0; i < last; i += kLanes<T>) store(to + i, repeated);
    store(to + last, repeated);
  }
}

template <class T>
void add_to(T* to, const T* from, int64_t count) {
  for_vectors<T>(count,
                 [&](int64_t i, auto lanes) { store(to + i, load(to + i, lanes) + load(from + i, lanes), lanes); });
}

}  // namespace hetu::simd::HETU_SIMD_LEVEL
