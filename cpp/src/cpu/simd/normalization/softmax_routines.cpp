// Softmax and its cross-entropy. A long row fills vectors by itself, and short rows get a lane each.
#include "cpu/simd/normalization/softmax_routines.h"

#include "cpu/simd/shifted_exp.h"
#include "cpu/simd/transposition.h"

namespace hetu::simd::HETU_SIMD_LEVEL {
namespace {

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

  [[gnu::always_inline]] Vector<T> exponentials(T* out, const T* x, Vector<T> shift) const {
    return sum_of_exponentials(out, x, width * kLanes<T>, shift);
  }

  static Vector<T> logarithm(Vector<T> x) { return log(x); }

  int64_t width;
};

/// Transposing pays for rows up to this width, or a third of it where there are no exponentials to compute.
constexpr int64_t kShortRow = 40;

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
template <class T, int64_t ShortRow = kShortRow, class Body>
[[gnu::always_inline]] inline void for_each_row(RowOperands<T> x, Rows rows, const Body& body) {
  const int64_t width = rows.width;
  const auto at = [=](auto* data, int64_t row) { return data != nullptr ? data + row * width : nullptr; };
  if (width > ShortRow) {
    for (int64_t row = 0; row < rows.count; ++row) {
      const Vector<T> factor = splat(x.factors != nullptr ? x.factors[row] : 0);
      const Vector<T> result = body(AlongRow<T>{width}, at(x.out, row), at(x.a, row), at(x.b, row), factor);
      if (x.results != nullptr) x.results[row] = result[0];
    }
    return;
  }
  alignas(kVectorBytes) T transposed[3][ShortRow * kLanes<T>];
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

template <class T>
void softmax(T* probabilities, const T* logits, Rows rows) {
  for_each_row<T>({probabilities, logits}, rows, [](auto walk, T* y, const T* x, const T* /*none*/, auto none) {
    const Vector<T> factor = inverse_of(walk.exponentials(y, x, walk.shift(x)));
    walk.each([&](int64_t i, auto lanes) { store(y + i, load(y + i, lanes) * factor, lanes); });
    return none;
  });
}

template <class T>
void softmax_gradient(T* out, const T* gradient, const T* probabilities, Rows rows) {
  for_each_row<T, kShortRow / 3>({out, gradient, probabilities}, rows,
                                 [](auto walk, T* dx, const T* g, const T* y, auto none) {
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
    const Vector<T> total = walk.exponentials(nullptr, x, shift);
    const Vector<T> log_total = walk.logarithm(total);
    const Vector<T> sum = walk.sum([&](int64_t i, auto lanes) {
      const Vector<T> label = load(y + i, lanes);
      return choose(label == 0, label, label * (log_total - (load(x + i, lanes) - shift)));
    });
    // A row that is all -inf has no loss, and a NaN spreads even past labels of zero.
    return choose(total > 0, sum, total);
  });
}

template <class T>
void cross_entropy_gradient(T* out, const T* gradient, const T* logits, const T* labels, Rows rows) {
  for_each_row<T>({out, logits, labels, nullptr, gradient}, rows, [](auto walk, T* dx, const T* x, const T* y, auto g) {
    const Vector<T> weight = walk.sum([&](int64_t i, auto lanes) { return load(y + i, lanes); });
    const Vector<T> total = walk.exponentials(dx, x, walk.shift(x));
    const Vector<T> factor = inverse_of(total) * weight;
    g = choose(total == 0, total, g);
    walk.each(
        [&](int64_t i, auto lanes) { store(dx + i, (load(dx + i, lanes) * factor - load(y + i, lanes)) * g, lanes); });
    return g;
  });
}

template <class T>
void exponentials(T* out, T* shifts, T* totals, const T* x, Rows rows) {
  int64_t done = 0;
  for_each_row<T>({out, x, nullptr, totals}, rows,
                  [&](auto walk, T* y, const T* row, const T* /*none*/, auto /*none*/) {
    const Vector<T> shift = walk.shift(row);
    const int64_t count = __is_same(decltype(walk), AlongRow<T>) ? 1 : smaller(kLanes<T>, rows.count - done);
    store(shifts + done, shift, FirstLanes{count});
    done += count;
    return walk.exponentials(y, row, shift);
  });
}

template <class T>
void sums(T* totals, const T* a, const T* b, Rows rows) {
  for (int64_t row = 0; row < rows.count; ++row) {
    totals[row] = static_cast<T>(sum_of<T>(rows.width, [&](int64_t column, auto lanes) {
      const int64_t i = row * rows.width + column;
      return b != nullptr ? load(a + i, lanes) * load(b + i, lanes) : load(a + i, lanes);
    }));
  }
}

template <class T>
void logarithms(T* y, const T* x, const T* shifts, const T* log_totals, Rows rows) {
  for (int64_t row = 0; row < rows.count; ++row, x += rows.width, y += rows.width) {
    for_vectors<T>(rows.width, [=, shift = shifts[row], log_total = log_totals[row]](int64_t i, auto lanes) {
      store(y + i, load(x + i, lanes) - shift - log_total, lanes);
    });
  }
}

template <class T>
void probabilities(T* y, const T* x, const T* shifts, const T* log_totals, const T* factors, const T* addend,
                   Rows rows) {
  const FirstLanes rest{rows.width % kLanes<T>};
  const int64_t whole = rows.width - rest.count;
  for (int64_t row = 0; row < rows.count; ++row) {
    const int64_t start = row * rows.width;
    const Vector<T> factor = shifted_exp(splat(-log_totals[row])) * factors[row];
    const auto put = [=](int64_t column, Vector<T> power, auto lanes) {
      const int64_t i = start + column;
      store(y + i, addend != nullptr ? power * factor + load(addend + i, lanes) : power * factor, lanes);
    };
    for_exponentials(x + start, whole, kLanes<T>, splat(shifts[row]),
                     [=](int64_t column, Vector<T> power) { put(column, power, AllLanes{}); });
    if (rest.count > 0) put(whole, shifted_exp(load(x + start + whole, rest) - shifts[row]), rest);
  }
}

template <class T>
void rescale(T* y, const T* x, T shift, T factor, const T* weights, int64_t count) {
  for_vectors<T>(count, [=](int64_t i, auto lanes) {
    const Vector<T> value = (load(x + i, lanes) - shift) * factor;
    store(y + i, weights != nullptr ? value * load(weights + i, lanes) : value, lanes);
  });
}

template <class T>
constexpr SoftmaxRoutines<T> kRoutines{
    softmax<T>,    softmax_gradient<T>, cross_entropy<T>, cross_entropy_gradient<T>, exponentials<T>, sums<T>,
    logarithms<T>, probabilities<T>,    rescale<T>};

}  // namespace

// Exported for the tests.
[[gnu::visibility("default")]] const SoftmaxRoutines<float>& float_softmax_routines() { return kRoutines<float>; }

#ifdef HETU_SIMD_DOUBLES
const SoftmaxRoutines<double>& double_softmax_routines() { return kRoutines<double>; }
#endif

}  // namespace hetu::simd::HETU_SIMD_LEVEL
