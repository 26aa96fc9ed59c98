// The exponentials of a softmax. With a maximum subtracted they cannot overflow, which makes them cheaper than `exp`.
#pragma once

#include "cpu/simd/vector_math.h"

namespace hetu::simd::HETU_SIMD_LEVEL {

template <class T>
inline constexpr T kMinusInfinity = static_cast<T>(-__builtin_inf());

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

/// The exponential of anything less is zero.
template <class T>
inline constexpr T kVanishing = sizeof(T) == sizeof(float) ? T{-86.9F} : T{-746};

/// In place. One is a long chain of steps that wait for each other, so several take turns.
template <int Count>
[[gnu::always_inline]] inline void exponentiate(Floats (&x)[Count]) {
  const auto each = [](const auto& step) __attribute__((always_inline)) {
#pragma GCC unroll 4
    for (int i = 0; i < Count; ++i) step(i);
  };
  // x = n ln 2 + r. Adding this leaves the bits of the exponent of 2^n at the end of a float.
  constexpr float kBiasedRounder = kRounder + 127;
  Floats rounded[Count];
  Floats r[Count];
  Floats series[Count];
  each([&](int i) { rounded[i] = x[i] * 1.44269504F + kBiasedRounder; });
  each([&](int i) { r[i] = x[i] - (rounded[i] - kBiasedRounder) * kLn2High; });
  each([&](int i) { r[i] -= (rounded[i] - kBiasedRounder) * kLn2Low; });
  // The polynomial of degree 5 with the least relative error, 9e-8.
  each([&](int i) { series[i] = r[i] * 0.00829022937F + 0.0418983921F; });
  each([&](int i) { series[i] = series[i] * r[i] + 0.166676402F; });
  each([&](int i) { series[i] = series[i] * r[i] + 0.499991447F; });
  each([&](int i) { series[i] = series[i] * r[i] + 0.999999702F; });
  each([&](int i) { series[i] = series[i] * r[i] + 1.0F; });
  each([&](int i) {
    x[i] = choose(x[i] < kVanishing<float>, Floats{}, series[i] * from_bits(bits_of(rounded[i]) << 23));
  });
}

template <int Count>
void exponentiate(Doubles (&x)[Count]) {
  for (Doubles& vector : x) vector = exp(vector);
}

template <class V>
V shifted_exp(V x) {
  V one[]{x};
  exponentiate(one);
  return one[0];
}

/// Calls `use(i, exp(x - shift))` for the vector at each `step`th position `i` below `end`.
template <class T, class Use>
[[gnu::always_inline]] inline void for_exponentials(const T* x, int64_t end, int64_t step, Vector<T> shift,
                                                    const Use& use) {
  constexpr int kTogether = 4;
  int64_t i = 0;
  for (; i + (kTogether - 1) * step < end; i += kTogether * step) {
    Vector<T> powers[kTogether];
#pragma GCC unroll 4
    for (int k = 0; k < kTogether; ++k) powers[k] = load(x + i + k * step) - shift;
    exponentiate(powers);
#pragma GCC unroll 4
    for (int k = 0; k < kTogether; ++k) use(i + k * step, powers[k]);
  }
  for (; i < end; i += step) use(i, shifted_exp(load(x + i) - shift));
}

/// Lane by lane, over whole vectors.
template <class T>
[[gnu::always_inline]] inline Vector<T> sum_of_exponentials(T* out, const T* x, int64_t count, Vector<T> shift) {
  Vector<T> sum{};
  for_exponentials(x, count, kLanes<T>, shift, [&](int64_t i, Vector<T> power) {
    sum += power;
    if (out != nullptr) store(out + i, power);
  });
  return sum;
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

  /// The sum of exp(x - shift). Stores the terms too, unless `out` is null.
  [[gnu::always_inline]] Vector<T> exponentials(T* out, const T* x, Vector<T> shift) const {
    constexpr int64_t kBlock = 32 * kLanes<T>;
    const FirstLanes rest{width % kLanes<T>};
    const int64_t whole = width - rest.count;
    Vector<T> sum{};
    if (rest.count > 0) {
      sum = within(shifted_exp(load(x + whole, rest) - shift), rest, T{0});
      if (out != nullptr) store(out + whole, sum, rest);
    }
    double total = 0;
    for (int64_t first = 0; first < width; first += kBlock, sum = Vector<T>{}) {
      sum += sum_of_exponentials(out != nullptr ? out + first : out, x + first, smaller(kBlock, whole - first), shift);
      total += fold_lanes<T>(sum, [](auto a, auto b) { return a + b; });
    }
    return splat(static_cast<T>(total));
  }

  static Vector<T> logarithm(Vector<T> x) { return splat(static_cast<T>(__builtin_log(x[0]))); }

  int64_t width;
};

}  // namespace hetu::simd::HETU_SIMD_LEVEL
