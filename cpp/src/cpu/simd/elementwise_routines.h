// The elementwise table as loops.
#pragma once

#include "cpu/simd/routines.h"
#include "cpu/simd/vector_powers.h"
#include "cpu/simd/vector_sines.h"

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

template <class T>
void add_to(T* to, const T* from, int64_t count) {
  for_vectors<T>(count,
                 [&](int64_t i, auto lanes) { store(to + i, load(to + i, lanes) + load(from + i, lanes), lanes); });
}

}  // namespace hetu::simd::HETU_SIMD_LEVEL
