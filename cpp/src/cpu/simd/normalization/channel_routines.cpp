#include "cpu/simd/normalization/channel_routines.h"

#include "cpu/simd/column_terms.h"
#include "cpu/simd/normalization/stored_lanes.h"
#include "cpu/simd/shifted_exp.h"

namespace hetu::simd::HETU_SIMD_LEVEL {
namespace {

// Squares of distances from the mean of a run's first rows are at most some times those from the run's own mean,
// whatever the data. The runs are then merged in double, by Chan's formula.
template <class T>
[[gnu::flatten]] void moments(double* moments, int64_t before, StoredFloats x, Rows rows) {
  constexpr int64_t kColumns = 1024;
  const double inverse_count = 1 / static_cast<double>(rows.count);
  const double share = static_cast<double>(rows.count) / static_cast<double>(before + rows.count);
  for (int64_t left = 0; left < rows.width; left += kColumns) {
    const int64_t width = smaller(kColumns, rows.width - left);
    alignas(kVectorBytes) T center[kColumns];
    for_vectors<T>(width, [&](int64_t i, auto lanes) {
      const auto quarter = [&](int64_t row) {
        return read<T>(x, smaller(row, rows.count - 1) * rows.width + left + i, lanes) * T{0.25};
      };
      store(center + i, (quarter(0) + quarter(1)) + (quarter(2) + quarter(3)));
    });
    double sums[2 * kColumns];
    for (int64_t i = 0; i < 2 * width; ++i) sums[i] = 0;
    add_column_sums<T, true>(sums, {rows.count, width}, [&](int64_t row, int64_t i, auto lanes) {
      const Vector<T> distance = read<T>(x, row * rows.width + left + i, lanes) - load(center + i);
      return Terms<T>{distance, distance * distance};
    });
    double* means = moments + left;
    double* squares = means + rows.width;
    for (int64_t i = 0; i < width; ++i) {
      const double shift = sums[i] * inverse_count;
      const double step = center[i] - means[i] + shift;
      means[i] += step * share;
      squares[i] += sums[width + i] - sums[i] * shift + step * (step * (static_cast<double>(before) * share));
    }
  }
}

/// The forward and the backward pass must agree to the bit on which side of a bound this is.
template <class T, class Lanes>
[[gnu::always_inline]] inline Vector<T> mapped(Vector<T> distance, const T* factors, int64_t width, Lanes lanes) {
  return distance * load(factors + width, lanes) + load(factors + 2 * width, lanes);
}

template <class T, class Lanes>
[[gnu::always_inline]] inline Vector<T> affine_at(StoredFloats x, const T* factors, StoredFloats addend, int64_t place,
                                                  int64_t i, int64_t width, Lanes lanes) {
  const Vector<T> value = mapped(read<T>(x, place, lanes) - load(factors + i, lanes), factors + i, width, lanes);
  return addend.data != nullptr ? value + read<T>(addend, place, lanes) : value;
}

template <class T>
[[gnu::flatten]] void affine(StoredFloats y, StoredFloats x, const T* factors, StoredFloats addend, Interval<T> bounds,
                             Rows rows) {
  const Vector<T> low = splat(bounds.low);
  const Vector<T> high = splat(bounds.high);
  for (int64_t start = 0; start < rows.count * rows.width; start += rows.width) {
    for_vectors<T>(rows.width, [&](int64_t i, auto lanes) {
      const Vector<T> value = greater(low, affine_at(x, factors, addend, start + i, i, rows.width, lanes));
      write<T>(y, start + i, value > high ? high : value, lanes);
    });
  }
}

/// Calls `use(place, y, sigmoid(y), lanes)` for each vector of the affine map. Four at a time hide each other's
/// latency.
template <class T, class Use>
[[gnu::always_inline]] inline void for_sigmoids(StoredFloats x, const T* factors, StoredFloats addend, Rows rows,
                                                const Use& use) {
  const auto some = [&]<int Count>(Vector<T>(&y)[Count], int64_t place, int64_t i, auto lanes) {
    Vector<T> powers[Count];
#pragma GCC unroll 4
    for (int k = 0; k < Count; ++k) {
      y[k] = affine_at(x, factors, addend, place + k * kLanes<T>, i + k * kLanes<T>, rows.width, lanes);
      powers[k] = -abs(y[k]);
    }
    exponentiate(powers);
#pragma GCC unroll 4
    for (int k = 0; k < Count; ++k)
      use(place + k * kLanes<T>, y[k], choose(y[k] < 0, powers[k], splat(T{1})) / (1 + powers[k]), lanes);
  };
  const int64_t whole = rows.width / (4 * kLanes<T>)*(4 * kLanes<T>);
  for (int64_t start = 0; start < rows.count * rows.width; start += rows.width) {
    Vector<T> four[4];
    Vector<T> one[1];
    for (int64_t i = 0; i < whole; i += 4 * kLanes<T>) some(four, start + i, i, AllLanes{});
    for_vectors<T>(rows.width - whole, [&](int64_t i, auto lanes) { some(one, start + whole + i, whole + i, lanes); });
  }
}

template <class T>
[[gnu::flatten]] void affine_silu(StoredFloats out, StoredFloats x, const T* factors, StoredFloats addend, Rows rows) {
  for_sigmoids(x, factors, addend, rows, [=](int64_t place, Vector<T> y, Vector<T> share, auto lanes) {
    write<T>(out, place, y * share, lanes);
  });
}

template <class T>
[[gnu::flatten]] void through_silu(StoredFloats out, const AffineGradient<T>& gradient, Rows rows) {
  for_sigmoids(gradient.x, gradient.factors, {}, rows,
               [out, g = gradient.g](int64_t place, Vector<T> y, Vector<T> share, auto lanes) {
    write<T>(out, place, read<T>(g, place, lanes) * (share + y * share * (1 - share)), lanes);
  });
}

/// A copy of the operands that no store can alias.
template <class T>
struct GradientReader {
  GradientReader(const AffineGradient<T>& gradient, int64_t width)
      : of(gradient),
        low(splat(gradient.passes != nullptr ? gradient.passes->low : 0)),
        high(splat(gradient.passes != nullptr ? gradient.passes->high : 0)),
        width(width) {}

  /// g, and x - center.
  template <class Lanes>
  [[gnu::always_inline]] Terms<T> operator()(int64_t row, int64_t i, Lanes lanes) const {
    const int64_t place = row * width + i;
    const Vector<T> g = read<T>(of.g, place, lanes);
    const Vector<T> distance = read<T>(of.x, place, lanes) - load(of.factors + i, lanes);
    if (of.passes == nullptr) return {g, distance};
    const Vector<T> y = mapped(distance, of.factors + i, width, lanes);
    const Vector<T> above = y >= low ? g : Vector<T>{};
    return {y <= high ? above : Vector<T>{}, distance};
  }

  AffineGradient<T> of;
  Vector<T> low;
  Vector<T> high;
  int64_t width;
};

template <class T>
[[gnu::flatten]] void gradient_sums(double* sums, const AffineGradient<T>& gradient, Rows rows) {
  const GradientReader<T> reader(gradient, rows.width);
  add_column_sums<T, true>(sums, rows, [&](int64_t row, int64_t i, auto lanes) {
    const auto [g, distance] = reader(row, i, lanes);
    return Terms<T>{g, g * distance};
  });
}

template <class T>
[[gnu::flatten]] void gradient(StoredFloats dx, const AffineGradient<T>& gradient, const T* weights, Rows rows) {
  const GradientReader<T> reader(gradient, rows.width);
  for (int64_t row = 0; row < rows.count; ++row) {
    for_vectors<T>(rows.width, [&](int64_t i, auto lanes) {
      const auto weight = [&](int64_t which) { return load(weights + which * rows.width + i, lanes); };
      const auto [g, distance] = reader(row, i, lanes);
      write<T>(dx, row * rows.width + i, g * weight(0) + (distance * weight(1) + weight(2)), lanes);
    });
  }
}

template <class T>
constexpr ChannelRoutines<T> kRoutines{moments<T>,      affine<T>,        affine_silu<T>,
                                       through_silu<T>, gradient_sums<T>, gradient<T>};

}  // namespace

// Exported for the tests.
[[gnu::visibility("default")]] const ChannelRoutines<float>& float_channel_routines() { return kRoutines<float>; }

#ifdef HETU_SIMD_DOUBLES
const ChannelRoutines<double>& double_channel_routines() { return kRoutines<double>; }
#endif

}  // namespace hetu::simd::HETU_SIMD_LEVEL
