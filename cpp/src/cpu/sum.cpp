#include "cpu/column_sums.h"
#include "cpu/loop_nest.h"

namespace hetu::cpu_kernels {
namespace {

// The outputs that one thread sums at a time.
constexpr int64_t kChunk = 512;

/// The input is compact, so either its kept or its summed axes include the contiguous one.
template <class T>
class Summation {
 public:
  explicit Summation(const KernelSpec& spec)
      : routines_(simd::routines<T>()),
        kept_(spec.inputs[0].shape(), sum_axes(spec, false), {spec.inputs[0].strides, spec.outputs[0].strides}),
        summed_(spec.inputs[0].shape(), sum_axes(spec, true), {spec.inputs[0].strides}),
        sums_runs_(summed_.strides(0).column == 1) {}

  int64_t chunks() const { return kept_.rows() * ceil_div(kept_.width(), kChunk); }
  int64_t terms() const { return summed_.rows() * summed_.width(); }

  /// The outputs of a chunk: their row among the kept axes, and their columns.
  std::pair<int64_t, Range> outputs_of(int64_t chunk) const {
    const int64_t per_row = ceil_div(kept_.width(), kChunk);
    const int64_t first = chunk % per_row * kChunk;
    return {chunk / per_row, {first, std::min(first + kChunk, kept_.width())}};
  }

  /// Adds some of the terms of each output in a chunk to `sums`.
  void add(double* sums, const T* x, int64_t chunk, Range terms) const {
    const auto [row, columns] = outputs_of(chunk);
    const int64_t output_stride = kept_.strides(0).column;
    const int64_t term_stride = summed_.strides(0).column;
    x += kept_.offset_of_row(0, row) + columns.begin * output_stride;
    for (int64_t term = terms.begin; term < terms.end;) {
      const int64_t first = term % summed_.width();
      const int64_t count = std::min(summed_.width() - first, terms.end - term);
      const T* from = x + summed_.offset_of_row(0, term / summed_.width()) + first * term_stride;
      if (sums_runs_) {
        for (int64_t i = 0; i < columns.size(); ++i) sums[i] += routines_.sum(from + i * output_stride, count);
      } else {
        routines_.sum_columns(sums, from, term_stride, {count, columns.size()});
      }
      term += count;
    }
  }

  void store(T* y, int64_t chunk, const double* sums) const {
    const auto [row, columns] = outputs_of(chunk);
    y += kept_.offset_of_row(1, row);
    for (int64_t i = columns.begin; i < columns.end; ++i) y[i * kept_.strides(1).column] = static_cast<T>(*sums++);
  }

 private:
  const simd::Routines<T>& routines_;
  LoopNest kept_;
  LoopNest summed_;
  bool sums_runs_;
};

template <class T>
Prepared prepare(const KernelSpec& spec) {
  const Summation<T> summation(spec);
  const int parts = parts_for(spec.inputs[0].elements(), kGrain, spec.threads);
  const int64_t chunks = summation.chunks();
  // With many outputs the threads share those, and with few, the terms of each.
  if (chunks % parts == 0 || chunks >= int64_t{4} * parts) {
    return make_kernel([=](const Launch& launch) {
      parallel_for(chunks, parts, [&](Range range) {
        for (int64_t chunk = range.begin; chunk < range.end; ++chunk) {
          std::array<double, kChunk> sums;
          std::fill_n(sums.begin(), summation.outputs_of(chunk).second.size(), 0);
          summation.add(sums.data(), launch.get<T>(0), chunk, {0, summation.terms()});
          summation.store(launch.get<T>(1), chunk, sums.data());
        }
      });
    });
  }
  WorkspaceLayout layout;
  const ColumnSums partial(layout, summation.terms(), chunks * kChunk, parts);
  const auto body = [=](const Launch& launch) {
    const double* totals = partial.run(launch, [&](double* sums, Range terms) {
      for (int64_t chunk = 0; chunk < chunks; ++chunk)
        summation.add(sums + chunk * kChunk, launch.get<T>(0), chunk, terms);
    });
    for (int64_t chunk = 0; chunk < chunks; ++chunk) summation.store(launch.get<T>(1), chunk, totals + chunk * kChunk);
  };
  return make_kernel(body, layout.bytes);
}

}  // namespace

Prepared prepare_sum(const KernelSpec& spec) {
  return for_dtype(spec, [&]<class T>(T) { return prepare<T>(spec); });
}

}  // namespace hetu::cpu_kernels
