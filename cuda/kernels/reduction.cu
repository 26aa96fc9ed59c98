#include "kernels/reduce.cuh"

namespace hetu::gpu_kernels {
namespace {

/// The input is compact, so either its kept or its reduced axes include the contiguous one, which threads run along.
struct Reduction {
  explicit Reduction(const KernelSpec& spec)
      : kept({spec.inputs[0].shape(), sum_axes(spec, false), {spec.inputs[0].strides, spec.outputs[0].strides}}),
        reduced({spec.inputs[0].shape(), sum_axes(spec, true), {spec.inputs[0].strides}}),
        outputs(spec.outputs[0].elements()),
        terms(spec.inputs[0].elements() / outputs) {}

  bool along_rows() const { return reduced.strides[0][reduced.rank - 1] == 1; }

  Indexer<2> kept;
  Indexer<1> reduced;
  int64_t outputs;
  int64_t terms;
};

struct Summing : Add {
  static constexpr double kNeutral = 0;
};

struct Maximising {
  static constexpr double kNeutral = -std::numeric_limits<double>::infinity();

  __device__ double operator()(double a, double b) const { return a < b || b != b ? b : a; }
};

template <class Rule, class Term>
__device__ double reduce_row(int64_t width, Term term) {
  double total = Rule::kNeutral;
  along_row(width, [&](int64_t i) { total = Rule{}(total, term(i)); });
  return across_row(total, Rule{});
}

/// Reduces the `pieces` partial results that each output has.
template <class Rule, class T>
void join_pieces(Stream& stream, const Reduction& r, T* y, const double* partial, int64_t pieces) {
  for_each_row(stream, r.outputs, pieces, [=] __device__(int64_t output) {
    const double total = reduce_row<Rule>(pieces, [&](int64_t i) { return partial[output * pieces + i]; });
    if (threadIdx.x == 0) y[r.kept(output).of[1]] = static_cast<T>(total);
  });
}

// A few long rows are cut into pieces, which a second launch joins.
template <class Rule, class T>
Prepared reduce_rows(const Reduction& r) {
  constexpr int64_t kShortestPiece = 4096;
  constexpr int64_t kWantedRows = 1024;
  const int64_t pieces = std::max<int64_t>(std::min(r.terms / kShortestPiece, kWantedRows / r.outputs), 1);
  const int64_t length = ceil_div(r.terms, pieces);
  WorkspaceLayout layout;
  const auto partial_array = layout.add<double>(pieces > 1 ? r.outputs * pieces : 0);
  const auto body = [=](const Launch& launch) {
    const T* x = launch.get<T>(0);
    T* y = launch.get<T>(1);
    double* partial = partial_array.in(launch);
    for_each_row(*launch.stream, r.outputs * pieces, length, [=] __device__(int64_t row) {
      const auto offsets = r.kept(row / pieces);
      const int64_t first = row % pieces * length;
      const int64_t count = r.terms - first < length ? r.terms - first : length;
      const double total =
          reduce_row<Rule>(count, [&](int64_t i) { return x[offsets.of[0] + r.reduced(first + i).of[0]]; });
      if (threadIdx.x != 0) return;
      if (pieces > 1) partial[row] = total;
      else y[offsets.of[1]] = static_cast<T>(total);
    });
    if (pieces > 1) join_pieces<Rule>(*launch.stream, r, y, partial, pieces);
  };
  return make_kernel(body, layout.bytes);
}

template <class T>
Prepared sum_columns(const Reduction& r) {
  WorkspaceLayout layout;
  const ColumnSums sums(layout, r.terms, r.outputs);
  const auto body = [=](const Launch& launch) {
    const T* x = launch.get<T>(0);
    T* y = launch.get<T>(1);
    sums.run(launch, [=] __device__(int64_t term, int64_t output) {
      return Pair{x[r.kept(output).of[0] + r.reduced(term).of[0]], 0};
    }, [=] __device__(int64_t output, Pair sum) { y[r.kept(output).of[1]] = static_cast<T>(sum.first); });
  };
  return make_kernel(body, layout.bytes);
}

// A thread takes a column, or where those are too few to fill the GPU, every so many of its rows.
template <class T>
Prepared maximise_columns(const Reduction& r) {
  constexpr int64_t kShortestPiece = 32;
  constexpr int64_t kWantedThreads = 1 << 17;
  const int64_t pieces = std::max<int64_t>(std::min(r.terms / kShortestPiece, kWantedThreads / r.outputs), 1);
  WorkspaceLayout layout;
  const auto partial_array = layout.add<double>(pieces > 1 ? r.outputs * pieces : 0);
  const auto body = [=](const Launch& launch) {
    const T* x = launch.get<T>(0);
    T* y = launch.get<T>(1);
    double* partial = partial_array.in(launch);
    for_each(*launch.stream, r.outputs * pieces, [=] __device__(int64_t i) {
      const int64_t output = i % r.outputs;
      const int64_t piece = i / r.outputs;
      const auto offsets = r.kept(output);
      double maximum = Maximising::kNeutral;
      for (int64_t term = piece; term < r.terms; term += pieces) {
        maximum = Maximising{}(maximum, x[offsets.of[0] + r.reduced(term).of[0]]);
      }
      if (pieces > 1) partial[output * pieces + piece] = maximum;
      else y[offsets.of[1]] = static_cast<T>(maximum);
    });
    if (pieces > 1) join_pieces<Maximising>(*launch.stream, r, y, partial, pieces);
  };
  return make_kernel(body, layout.bytes);
}

}  // namespace

Prepared prepare_sum(const KernelSpec& spec) {
  const Reduction r(spec);
  return for_dtype(spec, [&]<class T>(T) { return r.along_rows() ? reduce_rows<Summing, T>(r) : sum_columns<T>(r); });
}

Prepared prepare_max(const KernelSpec& spec) {
  const Reduction r(spec);
  return for_dtype(spec,
                   [&]<class T>(T) { return r.along_rows() ? reduce_rows<Maximising, T>(r) : maximise_columns<T>(r); });
}

}  // namespace hetu::gpu_kernels
