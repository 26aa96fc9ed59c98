#include "cpu/simd/normalization/norm_routines.h"

#include "cpu/simd/normalization/stored_lanes.h"

namespace hetu::simd::HETU_SIMD_LEVEL {
namespace {

// Each step of a row waits for the sum of the one before, so narrow rows take each step in blocks.
constexpr int64_t kMostRows = 16;

int64_t rows_of_block(int64_t width) { return larger(1, smaller(kMostRows, 1024 / larger(width, 1))); }

template <class T>
T inverse_root(T variance, double eps) {
  return static_cast<T>(1 / __builtin_sqrt(variance + eps));
}

template <class T>
[[gnu::flatten]] void forward(StoredFloats y, const RowNorm<T>& given, const T* bias, Rows rows) {
  const RowNorm<T> norm = given;
  const int64_t width = rows.width;
  const int64_t block = rows_of_block(width);
  const auto count = static_cast<double>(width);
  for (int64_t top = 0; top < rows.count; top += block) {
    const int64_t bottom = smaller(top + block, rows.count);
    for (int64_t row = top; row < bottom && norm.mean != nullptr; ++row) {
      const auto element = [&](int64_t i, auto lanes) { return read<T>(norm.x, row * width + i, lanes); };
      norm.mean[row] = static_cast<T>(sum_of<T>(width, element) / count);
    }
    T factors[kMostRows];
    for (int64_t row = top; row < bottom; ++row) {
      const T center = norm.mean != nullptr ? norm.mean[row] : 0;
      const double squares = sum_of<T>(width, [&](int64_t i, auto lanes) {
        const Vector<T> distance = read<T>(norm.x, row * width + i, lanes) - center;
        return distance * distance;
      });
      norm.variance[row] = static_cast<T>(squares / count);
      factors[row - top] = inverse_root(norm.variance[row], norm.eps);
    }
    for (int64_t row = top; row < bottom; ++row) {
      const T center = norm.mean != nullptr ? norm.mean[row] : 0;
      const T factor = factors[row - top];
      for_vectors<T>(width, [&](int64_t i, auto lanes) {
        const Vector<T> unit = (read<T>(norm.x, row * width + i, lanes) - center) * factor;
        const Vector<T> scale = load(norm.scale + i, lanes);
        write<T>(y, row * width + i, bias != nullptr ? unit * scale + load(bias + i, lanes) : unit * scale, lanes);
      });
    }
  }
}

/// With unit = (x - center) * factor, dx = (g * scale - shift - unit * slope) * factor.
template <class T>
struct RowFactors {
  T center;
  T factor;
  T shift;
  T slope;
};

/// The gradients of the scale and the bias over a run of rows that is short enough to be summed as T.
template <class T>
struct ParameterSums {
  static constexpr int64_t kRun = 64;

  T* of_scale;
  T* of_bias;
};

template <class T>
[[gnu::always_inline]] inline RowFactors<T> sum_row(ParameterSums<T> sums, StoredFloats g, const RowNorm<T>& norm,
                                                    int64_t row, int64_t width) {
  constexpr int64_t kPiece = 32 * kLanes<T>;
  const bool centers = norm.mean != nullptr;
  const T center = centers ? norm.mean[row] : 0;
  const T factor = inverse_root(norm.variance[row], norm.eps);
  double total = 0;
  double aligned_total = 0;
  for (int64_t first = 0; first < width; first += kPiece) {
    Vector<T> plain{};
    Vector<T> aligned{};
    for_vectors<T>(smaller(kPiece, width - first), [&](int64_t offset, auto lanes) {
      const int64_t i = first + offset;
      const Vector<T> gradient = read<T>(g, row * width + i, lanes);
      const Vector<T> unit = (read<T>(norm.x, row * width + i, lanes) - center) * factor;
      const Vector<T> product = within(gradient * unit, lanes, T{0});
      const Vector<T> scale = load(norm.scale + i, lanes);
      plain += gradient * scale;
      aligned += product * scale;
      store(sums.of_scale + i, load(sums.of_scale + i) + product);
      if (centers) store(sums.of_bias + i, load(sums.of_bias + i) + gradient);
    });
    const auto add = [](auto a, auto b) { return a + b; };
    total += fold_lanes<T>(plain, add);
    aligned_total += fold_lanes<T>(aligned, add);
  }
  const auto count = static_cast<double>(width);
  return {center, factor, centers ? static_cast<T>(total / count) : 0, static_cast<T>(aligned_total / count)};
}

template <class T>
[[gnu::flatten]] void gradient(StoredFloats dx, double* totals, T* scratch, StoredFloats g, StoredFloats addend,
                               const RowNorm<T>& given, Rows rows) {
  const RowNorm<T> norm = given;
  const int64_t width = rows.width;
  const int64_t padded = (width + kLanes<T> - 1) / kLanes<T> * kLanes<T>;
  const int64_t block = rows_of_block(width);
  const ParameterSums<T> sums{scratch, scratch + padded};
  for (int64_t first = 0; first < rows.count; first += sums.kRun) {
    const int64_t end = smaller(first + sums.kRun, rows.count);
    for (int64_t i = 0; i < 2 * padded; i += kLanes<T>) store(scratch + i, Vector<T>{});
    for (int64_t top = first; top < end; top += block) {
      const int64_t bottom = smaller(top + block, end);
      RowFactors<T> factors[kMostRows];
      for (int64_t row = top; row < bottom; ++row) factors[row - top] = sum_row(sums, g, norm, row, width);
      for (int64_t row = top; row < bottom; ++row) {
        const RowFactors<T> by = factors[row - top];
        for_vectors<T>(width, [&](int64_t i, auto lanes) {
          const int64_t place = row * width + i;
          const Vector<T> unit = (read<T>(norm.x, place, lanes) - by.center) * by.factor;
          const Vector<T> scaled = read<T>(g, place, lanes) * load(norm.scale + i, lanes);
          Vector<T> value = (scaled - by.shift - unit * by.slope) * by.factor;
          if (addend.data != nullptr) value += read<T>(addend, place, lanes);
          write<T>(dx, place, value, lanes);
        });
      }
    }
    for (int64_t i = 0; i < width; ++i) totals[i] += sums.of_scale[i];
    for (int64_t i = 0; i < width; ++i) totals[width + i] += sums.of_bias[i];
  }
}

template <class T>
constexpr NormRoutines<T> kRoutines{forward<T>, gradient<T>};

}  // namespace

// Exported for the tests.
[[gnu::visibility("default")]] const NormRoutines<float>& float_norm_routines() { return kRoutines<float>; }

#ifdef HETU_SIMD_DOUBLES
const NormRoutines<double>& double_norm_routines() { return kRoutines<double>; }
#endif

}  // namespace hetu::simd::HETU_SIMD_LEVEL
