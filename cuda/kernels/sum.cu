#include "kernels/reduce.cuh"

namespace hetu::gpu_kernels {
namespace {

/// The input is compact, so either its kept or its summed axes include the contiguous one, which threads run along.
struct Summation {
  explicit Summation(const KernelSpec& spec)
      : kept({spec.inputs[0].shape(), sum_axes(spec, false), {spec.inputs[0].strides, spec.outputs[0].strides}}),
        summed({spec.inputs[0].shape(), sum_axes(spec, true), {spec.inputs[0].strides}}),
        outputs(spec.outputs[0].elements()),
        terms(spec.inputs[0].elements() / outputs) {}

  Indexer<2> kept;
  Indexer<1> summed;
  int64_t outputs;
  int64_t terms;
};

template <class T>
Prepared sum_columns(const Summation& s) {
  WorkspaceLayout layout;
  const ColumnSums sums(layout, s.terms, s.outputs);
  const auto body = [=](const Launch& launch) {
    const T* x = launch.get<T>(0);
    T* y = launch.get<T>(1);
    sums.run(launch, [=] __device__(int64_t term, int64_t output) {
      return Pair{x[s.kept(output).of[0] + s.summed(term).of[0]], 0};
    }, [=] __device__(int64_t output, Pair sum) { y[s.kept(output).of[1]] = static_cast<T>(sum.first); });
  };
  return make_kernel(body, layout.bytes);
}

// A few long rows are cut into pieces, whose sums a second launch adds.
template <class T>
Prepared sum_rows(const Summation& s) {
  constexpr int64_t kShortestPiece = 4096;
  constexpr int64_t kWantedRows = 1024;
  const int64_t pieces = std::max<int64_t>(std::min(s.terms / kShortestPiece, kWantedRows / s.outputs), 1);
  const int64_t length = ceil_div(s.terms, pieces);
  WorkspaceLayout layout;
  const auto partial_array = layout.add<double>(pieces > 1 ? s.outputs * pieces : 0);
  const auto body = [=](const Launch& launch) {
    const T* x = launch.get<T>(0);
    T* y = launch.get<T>(1);
    double* partial = partial_array.in(launch);
    for_each_row(*launch.stream, s.outputs * pieces, length, [=] __device__(int64_t row) {
      const auto offsets = s.kept(row / pieces);
      const int64_t first = row % pieces * length;
      const int64_t count = s.terms - first < length ? s.terms - first : length;
      const double sum = sum_of_row(count, [&](int64_t i) { return x[offsets.of[0] + s.summed(first + i).of[0]]; });
      if (threadIdx.x != 0) return;
      if (pieces > 1) partial[row] = sum;
      else y[offsets.of[1]] = static_cast<T>(sum);
    });
    if (pieces == 1) return;
    for_each_row(*launch.stream, s.outputs, pieces, [=] __device__(int64_t output) {
      const double sum = sum_of_row(pieces, [&](int64_t i) { return partial[output * pieces + i]; });
      if (threadIdx.x == 0) y[s.kept(output).of[1]] = static_cast<T>(sum);
    });
  };
  return make_kernel(body, layout.bytes);
}

}  // namespace

Prepared prepare_sum(const KernelSpec& spec) {
  const Summation summation(spec);
  const bool along_rows = summation.summed.strides[0][summation.summed.rank - 1] == 1;
  return for_dtype(spec, [&]<class T>(T) { return along_rows ? sum_rows<T>(summation) : sum_columns<T>(summation); });
}

}  // namespace hetu::gpu_kernels
