#include <cmath>
#include <numeric>

#include "cpu/kernels/elementwise/elementwise_kernels.h"
#include "cpu/loop_nest.h"
#include "cpu/simd/integer_routines.h"
#include "cpu/simd/reduction_routines.h"
#include "primitives/integer_math.h"

namespace hetu::cpu_kernels {
namespace {

// The outputs that one thread reduces at a time.
constexpr int64_t kChunk = 1024;

template <class T>
struct OfFloats : simd::Reducer<T> {
  using Element = T;
  using Total = double;

  double neutral;
  simd::Reducer<double> of_totals;
  bool roots = false;  ///< Whether the results are the square roots of the totals.

  void merge(double* totals, const double* more, int64_t count) const {
    of_totals.of_columns(totals, more, 0, {1, count});
  }

  /// Returns whether all fit.
  bool store(T* y, int64_t stride, double* totals, int64_t count) const {
    for (int64_t i = 0; roots && i < count; ++i) totals[i] = std::sqrt(totals[i]);
    if (stride == 1) {
#pragma omp simd
      for (int64_t i = 0; i < count; ++i) y[i] = static_cast<T>(totals[i]);
    } else {
      for (int64_t i = 0; i < count; ++i) y[i * stride] = static_cast<T>(totals[i]);
    }
    return true;
  }
};

template <bool Sums>
struct OfIntegers {
  using Element = int64_t;
  using Total = std::conditional_t<Sums, simd::Int128, int64_t>;

  static Total combine(Total a, Total b) { return Sums ? a + b : std::max(a, b); }

  void of_rows(Total* totals, const int64_t* x, int64_t stride, simd::Rows rows) const {
    for (int64_t row = 0; row < rows.count; ++row) {
      const int64_t* run = x + row * stride;
      if constexpr (Sums) totals[row] += sum(run, rows.width);
      else totals[row] = std::accumulate(run, run + rows.width, totals[row], combine);
    }
  }

  static void of_columns(Total* totals, const int64_t* x, int64_t stride, simd::Rows rows) {
    for (int64_t row = 0; row < rows.count; ++row)
      std::transform(totals, totals + rows.width, x + row * stride, totals, combine);
  }

  static void merge(Total* totals, const Total* more, int64_t count) {
    std::transform(totals, totals + count, more, totals, combine);
  }

  static bool store(int64_t* y, int64_t stride, const Total* totals, int64_t count) {
    bool fits = true;
    for (int64_t i = 0; i < count; ++i) {
      y[i * stride] = static_cast<int64_t>(totals[i]);
      fits = fits && y[i * stride] == totals[i];
    }
    return fits;
  }

  Total neutral = Sums ? 0 : INT64_MIN;
  decltype(simd::IntegerRoutines::sum) sum = simd::integer_routines().sum;
};

/// The input is compact, so either its kept or its reduced axes include the contiguous one.
template <class Rule>
class Reduction {
 public:
  using T = Rule::Element;
  using Total = Rule::Total;

  Reduction(const KernelSpec& spec, const Rule& rule, int parts)
      : rule_(rule),
        kept_(spec.inputs[0].shape(), sum_axes(spec, false), {spec.inputs[0].strides, spec.outputs[0].strides}),
        reduced_(spec.inputs[0].shape(), sum_axes(spec, true), {spec.inputs[0].strides}),
        reduces_runs_(reduced_.strides(0).column == 1),
        checked_(spec.attributes.has("checked")),
        // Whole runs can be shared out however few they are.
        chunk_(reduces_runs_ ? std::clamp<int64_t>(kept_.rows() * kept_.width() / (int64_t{4} * parts), 1, kChunk)
                             : kChunk),
        chunks_per_row_(ceil_div(kept_.width(), chunk_)) {}

  int64_t chunks() const { return kept_.rows() * chunks_per_row_; }
  int64_t chunk_size() const { return std::min(chunk_, kept_.width()); }
  int64_t terms() const { return reduced_.rows() * reduced_.width(); }

  /// The outputs of a chunk: their row among the kept axes, and their columns.
  std::pair<int64_t, Range> outputs_of(int64_t chunk) const {
    if (chunks_per_row_ == 1) return {chunk, {0, kept_.width()}};
    const int64_t first = chunk % chunks_per_row_ * chunk_;
    return {chunk / chunks_per_row_, {first, std::min(first + chunk_, kept_.width())}};
  }

  /// Reduces some of the terms of each output in a chunk.
  void reduce(Total* totals, const T* x, int64_t chunk, Range terms) const {
    const auto [row, columns] = outputs_of(chunk);
    const int64_t output_stride = kept_.strides(0).column;
    const int64_t term_stride = reduced_.strides(0).column;
    x += kept_.offset_of_row(0, row) + columns.begin * output_stride;
    std::fill_n(totals, columns.size(), rule_.neutral);
    int64_t run = terms.begin == 0 ? 0 : terms.begin / reduced_.width();
    for (int64_t term = terms.begin; term < terms.end; ++run) {
      const int64_t first = term - run * reduced_.width();
      const int64_t count = std::min(reduced_.width() - first, terms.end - term);
      const T* from = x + reduced_.offset_of_row(0, run) + first * term_stride;
      if (reduces_runs_) rule_.of_rows(totals, from, output_stride, {columns.size(), count});
      else rule_.of_columns(totals, from, term_stride, {count, columns.size()});
      term += count;
    }
  }

  void merge(Total* totals, int64_t chunk, const Total* more) const {
    rule_.merge(totals, more, outputs_of(chunk).second.size());
  }

  void store(const Launch& launch, int64_t chunk, Total* totals) const {
    const auto [row, columns] = outputs_of(chunk);
    const int64_t stride = kept_.strides(1).column;
    T* y = launch.get<T>(1) + kept_.offset_of_row(1, row) + columns.begin * stride;
    if (!rule_.store(y, stride, totals, columns.size()) && checked_) record_fault(launch, integer_math::kOverflow);
  }

 private:
  Rule rule_;
  LoopNest kept_;
  LoopNest reduced_;
  bool reduces_runs_;
  bool checked_;
  int64_t chunk_;
  int64_t chunks_per_row_;
};

template <class Rule>
Prepared prepare(const KernelSpec& spec, const Rule& rule) {
  using T = Rule::Element;
  using Total = Rule::Total;
  const int parts = parts_for(spec.inputs[0].elements(), kGrain, spec.threads);
  const Reduction<Rule> reduction(spec, rule, parts);
  const int64_t size = reduction.chunk_size();
  const int64_t chunks = reduction.chunks();
  // With many outputs the threads share those, and with few, the terms of each.
  if (chunks % parts == 0 || chunks >= int64_t{4} * parts || reduction.terms() < int64_t{16} * parts) {
    return make_kernel([=](const Launch& launch) {
      parallel_for(chunks, parts, [&](Range range) {
        for (int64_t chunk = range.begin; chunk < range.end; ++chunk) {
          std::array<Total, kChunk> totals;
          reduction.reduce(totals.data(), launch.get<T>(0), chunk, {0, reduction.terms()});
          reduction.store(launch, chunk, totals.data());
        }
      });
    });
  }
  WorkspaceLayout layout;
  const auto partial = layout.add<Total>(chunks * size, parts);
  const auto body = [=](const Launch& launch) {
    parallel_parts(parts, [&](int part) {
      const Range terms = share_of(reduction.terms(), part, parts);
      for (int64_t chunk = 0; chunk < chunks; ++chunk) {
        reduction.reduce(partial.in(launch, part) + chunk * size, launch.get<T>(0), chunk, terms);
      }
    });
    for (int64_t chunk = 0; chunk < chunks; ++chunk) {
      Total* totals = partial.in(launch) + chunk * size;
      for (int part = 1; part < parts; ++part) reduction.merge(totals, chunk, partial.in(launch, part) + chunk * size);
      reduction.store(launch, chunk, totals);
    }
  };
  return make_kernel(body, layout.bytes);
}

}  // namespace

Prepared prepare_sum(const KernelSpec& spec) {
  return for_dtype(spec, [&]<class T>(T) {
    return prepare(spec, OfFloats<T>{simd::reduction_routines<T>().sum, 0, simd::reduction_routines<double>().sum});
  });
}

Prepared prepare_max(const KernelSpec& spec) {
  return for_dtype(spec, [&]<class T>(T) {
    return prepare(spec, OfFloats<T>{simd::reduction_routines<T>().maximum, -HUGE_VAL,
                                     simd::reduction_routines<double>().maximum});
  });
}

Prepared prepare_length(const KernelSpec& spec) {
  return prepare(spec, OfFloats<float>{simd::reduction_routines<float>().squares, 0,
                                       simd::reduction_routines<double>().sum, true});
}

Prepared prepare_integer_sum(const KernelSpec& spec) { return prepare(spec, OfIntegers<true>{}); }
Prepared prepare_integer_max(const KernelSpec& spec) { return prepare(spec, OfIntegers<false>{}); }

}  // namespace hetu::cpu_kernels
