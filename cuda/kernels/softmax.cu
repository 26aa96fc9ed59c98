// Softmax and its cross-entropy, a warp or a block for each row.
#include "kernels/reduce.cuh"

namespace hetu::gpu_kernels {
namespace {

struct Rows {
  explicit Rows(const View& logits)
      : count(logits.shape().slice(0, logits.shape().rank() - 1).elements()), width(logits.shape().back()) {}

  int64_t count;
  int64_t width;
};

/// A row's exponentials, shifted by its maximum unless it is all -inf.
template <class T>
struct Exponentials {
  __device__ Exponentials(const T* logits, int64_t width) : x(logits) {
    double maximum = -HUGE_VAL;
    along_row(width, [&](int64_t i) { maximum = Greater{}(logits[i], maximum); });
    maximum = across_row(maximum, Greater{});
    shift = static_cast<T>(maximum == -HUGE_VAL ? 0 : maximum);
    total = sum_of_row(width, *this);
  }

  __device__ T operator()(int64_t i) const { return std::exp(x[i] - shift); }

  /// What makes them sum to 1, or 0 if they are all zero.
  __device__ T factor() const { return static_cast<T>(total == 0 ? 0 : 1 / total); }

  __device__ T log_total() const { return static_cast<T>(std::log(total)); }

  const T* x;
  T shift = 0;
  double total = 0;
};

template <class T>
void softmax(const Launch& launch, Rows rows) {
  const T* x = launch.get<T>(0);
  T* y = launch.get<T>(1);
  for_each_row(*launch.stream, rows.count, rows.width, [=] __device__(int64_t row) {
    const Exponentials<T> powers(x + row * rows.width, rows.width);
    const T factor = powers.factor();
    along_row(rows.width, [&](int64_t i) { y[row * rows.width + i] = powers(i) * factor; });
  });
}

template <class T>
void softmax_gradient(const Launch& launch, Rows rows) {
  const T* g = launch.get<T>(0);
  const T* y = launch.get<T>(1);
  T* dx = launch.get<T>(2);
  for_each_row(*launch.stream, rows.count, rows.width, [=] __device__(int64_t row) {
    const int64_t first = row * rows.width;
    const auto mean = static_cast<T>(sum_of_row(rows.width, [&](int64_t i) { return g[first + i] * y[first + i]; }));
    along_row(rows.width, [&](int64_t i) { dx[first + i] = (g[first + i] - mean) * y[first + i]; });
  });
}

template <class T>
void cross_entropy(const Launch& launch, Rows rows) {
  const T* x = launch.get<T>(0);
  const T* labels = launch.get<T>(1);
  T* loss = launch.get<T>(2);
  for_each_row(*launch.stream, rows.count, rows.width, [=] __device__(int64_t row) {
    const int64_t first = row * rows.width;
    const Exponentials<T> powers(x + first, rows.width);
    const T log_total = powers.log_total();
    const double sum = sum_of_row(rows.width, [&](int64_t i) {
      const T label = labels[first + i];
      return label == 0 ? label : label * (log_total - (x[first + i] - powers.shift));
    });
    // A row that is all -inf has no loss, and a NaN spreads even past labels of zero.
    if (threadIdx.x == 0) loss[row] = static_cast<T>(powers.total > 0 ? sum : powers.total);
  });
}

template <class T>
void cross_entropy_gradient(const Launch& launch, Rows rows) {
  const T* g = launch.get<T>(0);
  const T* x = launch.get<T>(1);
  const T* labels = launch.get<T>(2);
  T* dx = launch.get<T>(3);
  for_each_row(*launch.stream, rows.count, rows.width, [=] __device__(int64_t row) {
    const int64_t first = row * rows.width;
    const Exponentials<T> powers(x + first, rows.width);
    const T factor =
        powers.factor() * static_cast<T>(sum_of_row(rows.width, [&](int64_t i) { return labels[first + i]; }));
    const T upstream = powers.total == 0 ? T{0} : g[row];
    along_row(rows.width, [&](int64_t i) { dx[first + i] = (powers(i) * factor - labels[first + i]) * upstream; });
  });
}

template <class T>
void softmax_terms(const Launch& launch, Rows rows) {
  // With the classes as a second input comes a third output.
  const bool picks = launch.arguments.size() > 3;
  const T* x = launch.get<T>(0);
  const int64_t* classes = picks ? launch.get<int64_t>(1) : nullptr;
  T* log_totals = launch.get<T>(picks ? 2 : 1);
  T* shifts = launch.get<T>(picks ? 3 : 2);
  T* picked = picks ? launch.get<T>(4) : nullptr;
  for_each_row(*launch.stream, rows.count, rows.width, [=] __device__(int64_t row) {
    const Exponentials<T> powers(x + row * rows.width, rows.width);
    if (threadIdx.x != 0) return;
    log_totals[row] = powers.log_total();
    shifts[row] = powers.shift;
    if (picks) picked[row] = classes[row] < 0 ? 0 : powers.x[classes[row]] - powers.shift;
  });
}

using RowKernel = void (*)(const Launch&, Rows);

Prepared over_rows(const View& logits, RowKernel for_floats, RowKernel for_doubles) {
  const RowKernel kernel = logits.dtype() == DType::Float64 ? for_doubles : for_floats;
  return make_kernel([kernel, rows = Rows(logits)](const Launch& launch) { kernel(launch, rows); });
}

}  // namespace

Prepared prepare_softmax(const KernelSpec& spec) { return over_rows(spec.inputs[0], softmax<float>, softmax<double>); }

Prepared prepare_softmax_gradient(const KernelSpec& spec) {
  return over_rows(spec.inputs[0], softmax_gradient<float>, softmax_gradient<double>);
}

Prepared prepare_softmax_terms(const KernelSpec& spec) {
  return over_rows(spec.inputs[0], softmax_terms<float>, softmax_terms<double>);
}

Prepared prepare_cross_entropy(const KernelSpec& spec) {
  return over_rows(spec.inputs[0], cross_entropy<float>, cross_entropy<double>);
}

Prepared prepare_cross_entropy_gradient(const KernelSpec& spec) {
  return over_rows(spec.inputs[1], cross_entropy_gradient<float>, cross_entropy_gradient<double>);
}

}  // namespace hetu::gpu_kernels
