#include <cmath>
#include <numeric>

#include "cpu/kernels/elementwise/elementwise_kernels.h"
#include "cpu/loop_nest.h"
#include "cpu/simd/integer_routines.h"
#include "cpu/simd/maximum_routines.h"
#include "primitives/integer_math.h"

namespace hetu::cpu_kernels {
namespace {

// The outputs that one thread reduces at a time.
constexpr int64_t kChunk = 512;

template <class T>
struct Adding {
  using Element = T;
  using Total = double;
  static constexpr Total kNeutral = 0;

  static Total combine(Total a, Total b) { return a + b; }

  decltype(simd::Routines<T>::sum) of_run = simd::routines<T>().sum;
  decltype(simd::Routines<T>::sum_columns) of_columns = simd::routines<T>().sum_columns;
};

template <class T>
struct Maximising : simd::MaximumRoutines<T> {
  using Element = T;
  using Total = T;
  static constexpr Total kNeutral = -std::numeric_limits<T>::infinity();

  static Total combine(Total a, Total b) { return a < b || std::isnan(b) ? b : a; }
};

template <bool Sums>
struct OfIntegers {
  using Element = int64_t;
  using Total = std::conditional_t<Sums, simd::Int128, int64_t>;
  static constexpr Total kNeutral = Sums ? 0 : INT64_MIN;

  static Total combine(Total a, Total b) { return Sums ? a + b : std::max(a, b); }

  Total of_run(const int64_t* x, int64_t count) const {
    if constexpr (Sums) return sum(x, count);
    else return std::accumulate(x, x + count, kNeutral, combine);
  }

  static void of_columns(Total* totals, const int64_t* x, int64_t stride, simd::Rows rows) {
    for (int64_t row = 0; row < rows.count; ++row)
      std::transform(totals, totals + rows.width, x + row * stride, totals, combine);
  }

  decltype(simd::IntegerRoutines::sum) sum = simd::integer_routines().sum;
};

/// The input is compact, so either its kept or its reduced axes include the contiguous one.
template <class Rule>
class Reduction {
 public:
  using T = Rule::Element;
  using Total = Rule::Total;

  Reduction(const KernelSpec& spec, const Rule& rule)
      : rule_(rule),
        kept_(spec.inputs[0].shape(), sum_axes(spec, false), {spec.inputs[0].strides, spec.outputs[0].strides}),
        reduced_(spec.inputs[0].shape(), sum_axes(spec, true), {spec.inputs[0].strides}),
        reduces_runs_(reduced_.strides(0).column == 1),
        checked_(spec.attributes.has("checked")) {}

  int64_t chunks() const { return kept_.rows() * ceil_div(kept_.width(), kChunk); }
  int64_t terms() const { return reduced_.rows() * reduced_.width(); }

  /// The outputs of a chunk: their row among the kept axes, and their columns.
  std::pair<int64_t, Range> outputs_of(int64_t chunk) const {
    const int64_t per_row = ceil_div(kept_.width(), kChunk);
    const int64_t first = chunk % per_row * kChunk;
    return {chunk / per_row, {first, std::min(first + kChunk, kept_.width())}};
  }

  /// Reduces some of the terms of each output in a chunk.
  void reduce(Total* totals, const T* x, int64_t chunk, Range terms) const {
    const auto [row, columns] = outputs_of(chunk);
    const int64_t output_stride = kept_.strides(0).column;
    const int64_t term_stride = reduced_.strides(0).column;
    x += kept_.offset_of_row(0, row) + columns.begin * output_stride;
    std::fill_n(totals, columns.size(), Rule::kNeutral);
    for (int64_t term = terms.begin; term < terms.end;) {
      const int64_t first = term % reduced_.width();
      const int64_t count = std::min(reduced_.width() - first, terms.end - term);
      const T* from = x + reduced_.offset_of_row(0, term / reduced_.width()) + first * term_stride;
      if (reduces_runs_) {
        for (int64_t i = 0; i < columns.size(); ++i) {
          totals[i] = Rule::combine(totals[i], rule_.of_run(from + i * output_stride, count));
        }
      } else {
        rule_.of_columns(totals, from, term_stride, {count, columns.size()});
      }
      term += count;
    }
  }

  void merge(Total* totals, int64_t chunk, const Total* more) const {
    std::transform(totals, totals + outputs_of(chunk).second.size(), more, totals, Rule::combine);
  }

  void store(const Launch& launch, int64_t chunk, const Total* totals) const {
    const auto [row, columns] = outputs_of(chunk);
    T* y = launch.get<T>(1) + kept_.offset_of_row(1, row);
    for (int64_t i = columns.begin; i < columns.end; ++i, ++totals) {
      const T stored = y[i * kept_.strides(1).column] = static_cast<T>(*totals);
      if (std::is_integral_v<T> && checked_ && stored != *totals) record_fault(launch, integer_math::kOverflow);
    }
  }

 private:
  Rule rule_;
  LoopNest kept_;
  LoopNest reduced_;
  bool reduces_runs_;
  bool checked_;
};

template <class Rule>
Prepared prepare(const KernelSpec& spec, const Rule& rule) {
  using T = Rule::Element;
  using Total = Rule::Total;
  const Reduction<Rule> reduction(spec, rule);
  const int parts = parts_for(spec.inputs[0].elements(), kGrain, spec.threads);
  const int64_t chunks = reduction.chunks();
  // With many outputs the threads share those, and with few, the terms of each.
  if (chunks % parts == 0 || chunks >= int64_t{4} * parts) {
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
  const auto partial = layout.add<Total>(chunks * kChunk, parts);
  const auto body = [=](const Launch& launch) {
    parallel_parts(parts, [&](int part) {
      const Range terms = share_of(reduction.terms(), part, parts);
      for (int64_t chunk = 0; chunk < chunks; ++chunk) {
        reduction.reduce(partial.in(launch, part) + chunk * kChunk, launch.get<T>(0), chunk, terms);
      }
    });
    for (int64_t chunk = 0; chunk < chunks; ++chunk) {
      Total* totals = partial.in(launch) + chunk * kChunk;
      for (int part = 1; part < parts; ++part)
        reduction.merge(totals, chunk, partial.in(launch, part) + chunk * kChunk);
      reduction.store(launch, chunk, totals);
    }
  };
  return make_kernel(body, layout.bytes);
}

template <class T>
Prepared softmax_terms(const KernelSpec& spec) {
  const int64_t rows = spec.outputs[0].elements();
  const int64_t width = spec.inputs[0].shape().back();
  const size_t first_output = spec.inputs.size();
  const int parts = parts_for(spec.inputs[0].elements(), kGrain / 4, spec.threads);
  return make_kernel([=, &routines = simd::maximum_routines<T>()](const Launch& launch) {
    parallel_for(rows, parts, [&](Range range) {
      for (int64_t row = range.begin; row < range.end; ++row) {
        const T* x = launch.get<T>(0) + row * width;
        const T maximum = routines.of_run(x, width);
        const bool masked = maximum == Maximising<T>::kNeutral;
        const T shift = masked ? 0 : maximum;
        launch.get<T>(first_output)[row] = masked ? maximum : routines.log_total(x, width, shift);
        launch.get<T>(first_output + 1)[row] = shift;
        if (first_output == 1) continue;
        const int64_t chosen = launch.get<int64_t>(1)[row];
        launch.get<T>(first_output + 2)[row] = chosen < 0 ? 0 : x[chosen] - shift;
      }
    });
  });
}

}  // namespace

Prepared prepare_sum(const KernelSpec& spec) {
  return for_dtype(spec, [&]<class T>(T) { return prepare(spec, Adding<T>{}); });
}

Prepared prepare_max(const KernelSpec& spec) {
  return for_dtype(spec, [&]<class T>(T) { return prepare(spec, Maximising<T>{simd::maximum_routines<T>()}); });
}

Prepared prepare_integer_sum(const KernelSpec& spec) { return prepare(spec, OfIntegers<true>{}); }
Prepared prepare_integer_max(const KernelSpec& spec) { return prepare(spec, OfIntegers<false>{}); }

Prepared prepare_softmax_terms(const KernelSpec& spec) {
  return for_dtype(spec, [&]<class T>(T) { return softmax_terms<T>(spec); });
}

}  // namespace hetu::cpu_kernels
