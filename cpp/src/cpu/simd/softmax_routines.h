// Softmax and its cross-entropy. A long row fills vectors by itself, and short rows get a lane each.
#pragma once

#include "cpu/simd/routines.h"
#include "cpu/simd/transposition.h"
#include "cpu/simd/vector_math.h"

namespace hetu::simd::HETU_SIMD_LEVEL {

template <class T>
inline constexpr T kMinusInfinity = static_cast<T>(-__builtin_inf());

/// The exponential of anything less is zero.
template <class T>
inline constexpr T kVanishing = sizeof(T) == sizeof(float) ? T{-86.9F} : T{-746};

/// The exponential of what cannot overflow, since a maximum was subtracted.
inline Floats shifted_exp(Floats x) {
  const Exponential e(x);
  return choose(x < kVanishing<float>, Floats{}, (e.excess * 2.0F + 2.0F) * e.half_power);
}

inline Doubles shifted_exp(Doubles x) { return exp(x); }

/// Passes over a NaN in `a`, which the exponentials then spread.
template <class V>
V greater(V a, V b) {
  return choose(a > b, a, b);
}

/// What to subtract before taking exponentials: the maximum, or 0 if all are -inf.
template <class T>
Vector<T> shift_for(Vector<T> maximum) {
  return choose(maximum == kMinusInfinity<T>, Vector<T>{}, maximum);
}

/// What makes exponentials sum to 1, or 0 if they are all zero.
template <class V>
V inverse_of(V total) {
  return choose(total == 0, total, 1 / total);
}

/// Walks along one row. Each lane of what it returns is the same.
template <class T>
struct AlongRow {
  template <class Body>
  [[gnu::always_inline]] void each(const Body& body) const {
    for_vectors<T>(width, body);
  }

  template <class Term>
  [[gnu::always_inline]] Vector<T> sum(const Term& term) const {
    return splat(static_cast<T>(sum_of<T>(width, term)));
  }

  [[gnu::always_inline]] Vector<T> shift(const T* x) const {
    Vector<T> best = splat(kMinusInfinity<T>);
    each([&](int64_t i, auto lanes) { best = greater(within(load(x + i, lanes), lanes, kMinusInfinity<T>), best); });
    return shift_for<T>(splat(fold_lanes<T>(best, [](auto a, auto b) { return greater(a, b); })));
  }

  static Vector<T> logarithm(Vector<T> x) { return splat(static_cast<T>(__builtin_log(x[0]))); }

  int64_t width;
};

/// Walks along a vector's count of rows that were transposed.
template <class T>
struct AcrossRows {
  template <class Body>
  [[gnu::always_inline]] void each(const Body& body) const {
    for (int64_t i = 0; i < width * kLanes<T>; i += kLanes<T>) body(i, AllLanes{});
  }

  template <class Term>
  [[gnu::always_inline]] Vector<T> sum(const Term& term) const {
    Vector<T> total{};
    each([&](int64_t i, auto lanes) { total += term(i, lanes); });
    return total;
  }

  [[gnu::always_inline]] Vector<T> shift(const T* x) const {
    Vector<T> best = splat(kMinusInfinity<T>);
    each([&](int64_t i, auto /*lanes*/) { best = greater(load(x + i), best); });
    return shift_for<T>(best);
  }

  static Vector<T> logarithm(Vector<T> x) { return log(x); }

  int64_t width;
};

inline constexpr int64_t kShortRow = 40;

template <class T>
[[gnu::noinline]] void to_lanes(T* to, const T* from, Rows rows) {
  read_columns(from, rows.width, rows.count, rows.width,
               [=](int64_t i, Vector<T> column) { store(to + i * kLanes<T>, column); });
}

template <class T>
[[gnu::noinline]] void from_lanes(T* to, const T* from, Rows rows) {
  const int64_t whole = rows.width / kLanes<T> * kLanes<T>;
  write_columns<T>(rows.count, whole, [=](int64_t i) {
    return load(from + i * kLanes<T>);
  }, [=](int64_t row, int64_t i, Vector<T> piece, auto lanes) { store(to + row * rows.width + i, piece, lanes); });
  for (int64_t i = whole; i < rows.width; ++i) {
#pragma GCC unroll 16
    for (int row = 0; row < kLanes<T>; ++row) {
      if (row < rows.count) to[row * rows.width + i] = from[i * kLanes<T> + row];
    }
  }
}

/// The operands of a routine, null where it has none such. The last two hold one number for each row.
template <class T>
struct RowOperands {
  T* out;
  const T* a;
  const T* b;
  T* results;
  const T* factors;
};

/// Calls `body(walk, out, a, b, factor)` for all rows. It returns their results.
template <class T, class Body>
[[gnu::always_inline]] inline void for_each_row(RowOperands<T> x, Rows rows, const Body& body) {
  const int64_t width = rows.width;
  const auto at = [=](auto* data, int64_t row) { return data != nullptr ? data + row * width : nullptr; };
  if (width > kShortRow) {
    for (int64_t row = 0; row < rows.count; ++row) {
      const Vector<T> factor = splat(x.factors != nullptr ? x.factors[row] : 0);
      const Vector<T> result = body(AlongRow<T>{width}, at(x.out, row), at(x.a, row), at(x.b, row), factor);
      if (x.results != nullptr) x.results[row] = result[0];
    }
    return;
  }
  alignas(kVectorBytes) T transposed[3][kShortRow * kLanes<T>];
  for_vectors<T>(rows.count, [&](int64_t row, auto lanes) {
    const Rows some{count_of<T>(lanes), width};
    to_lanes(transposed[1], at(x.a, row), some);
    if (x.b != nullptr) to_lanes(transposed[2], at(x.b, row), some);
    const Vector<T> factor = x.factors != nullptr ? load(x.factors + row, lanes) : Vector<T>{};
    const Vector<T> result = body(AcrossRows<T>{width}, transposed[0], transposed[1], transposed[2], factor);
    if (x.results != nullptr) store(x.results + row, result, lanes);
    if (x.out != nullptr) from_lanes(at(x.out, row), transposed[0], some);
  });
}

/// Stores the shifted exponentials, and returns their sum.
template <class Walk, class T>
[[gnu::always_inline]] inline Vector<T> store_exponentials(Walk walk, T* out, const T* x, Vector<T> shift) {
  return walk.sum([&](int64_t i, auto lanes) {
    const Vector<T> power = shifted_exp(load(x + i, lanes) - shift);
    store(out + i, power, lanes);
    return power;
  });
}

template <class T>
void softmax(T* probabilities, const T* logits, Rows rows) {
  for_each_row<T>({probabilities, logits}, rows, [](auto walk, T* y, const T* x, const T* /*none*/, auto none) {
    const Vector<T> factor = inverse_of(store_exponentials(walk, y, x, walk.shift(x)));
    walk.each([&](int64_t i, auto lanes) { store(y + i, load(y + i, lanes) * factor, lanes); });
    return none;
  });
}

template <class T>
void softmax_gradient(T* out, const T* gradient, const T* probabilities, Rows rows) {
  for_each_row<T>({out, gradient, probabilities}, rows, [](auto walk, T* dx, const T* g, const T* y, auto none) {
    const Vector<T> mean = walk.sum([&](int64_t i, auto lanes) { return load(g + i, lanes) * load(y + i, lanes); });
    walk.each([&](int64_t i, auto lanes) { store(dx + i, (load(g + i, lanes) - mean) * load(y + i, lanes), lanes); });
    return none;
  });
}

template <class T>
void cross_entropy(T* loss, const T* logits, const T* labels, Rows rows) {
  for_each_row<T>({nullptr, logits, labels, loss}, rows,
                  [](auto walk, T* /*none*/, const T* x, const T* y, auto /*none*/) {
    const Vector<T> shift = walk.shift(x);
    const Vector<T> total = walk.sum([&](int64_t i, auto lanes) { return shifted_exp(load(x + i, lanes) - shift); });
    const Vector<T> log_total = choose(total == 0, total, walk.logarithm(total));
    const Vector<T> sum = walk.sum([&](int64_t i, auto lanes) {
      const Vector<T> label = load(y + i, lanes);
      return choose(label == 0, label, label * (log_total - (load(x + i, lanes) - shift)));
    });
    return choose(total >= 0, sum, total);  // a NaN spreads even past labels of zero
  });
}

template <class T>
void cross_entropy_gradient(T* out, const T* gradient, const T* logits, const T* labels, Rows rows) {
  for_each_row<T>({out, logits, labels, nullptr, gradient}, rows, [](auto walk, T* dx, const T* x, const T* y, auto g) {
    const Vector<T> weight = walk.sum([&](int64_t i, auto lanes) { return load(y + i, lanes); });
    const Vector<T> factor = inverse_of(store_exponentials(walk, dx, x, walk.shift(x))) * weight;
    walk.each(
        [&](int64_t i, auto lanes) { store(dx + i, (load(dx + i, lanes) * factor - load(y + i, lanes)) * g, lanes); });
    return g;
  });
}

}  // namespace hetu::simd::HETU_SIMD_LEVEL
