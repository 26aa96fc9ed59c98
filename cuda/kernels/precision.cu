#include "kernels/fault.cuh"
#include "kernels/reduce.cuh"
#include "primitives/precision/autoflex.h"

namespace hetu::gpu_kernels {
namespace {

template <class T>
void find_nan(const Launch& launch, int64_t count) {
  const T* x = launch.get<T>(0);
  const FaultWord fault(launch);
  for_each(*launch.stream, count, [=] __device__(int64_t i) {
    if (x[i] != x[i] && fault.claim()) fault.describe(Fault::kNotANumber);
  });
}

// Each of `pieces` runs of the input is summed apart, and a second launch adds those up.
void sum_squares(const Launch& launch, int64_t count, double* partial, int64_t pieces) {
  const auto* x = launch.get<float>(0);
  auto* total = launch.get<double>(1);
  double* sums = pieces > 1 ? partial : total;
  const int64_t length = ceil_div(count, pieces);
  for_each_row(*launch.stream, pieces, length, [=] __device__(int64_t piece) {
    const int64_t first = piece * length;
    const double sum = sum_of_row(count - first < length ? count - first : length, [&](int64_t i) {
      const double value = x[first + i];
      return value * value;
    });
    if (threadIdx.x == 0) sums[piece] = sum;
  });
  if (pieces == 1) return;
  for_each_row(*launch.stream, 1, pieces, [=] __device__(int64_t) {
    const double sum = sum_of_row(pieces, [&](int64_t i) { return partial[i]; });
    if (threadIdx.x == 0) *total = sum;
  });
}

void predict_scale(const Launch& launch) {
  const auto* state = launch.get<Autoflex>(0);
  const auto* peak = launch.get<float>(1);
  auto* next = launch.get<Autoflex>(2);
  auto* scale = launch.get<float>(3);
  for_each(*launch.stream, 1, [=] __device__(int64_t) {
    *next = *state;
    *scale = static_cast<float>(next->write(*peak));
  });
}

}  // namespace

Prepared prepare_sum_squares(const KernelSpec& spec) {
  const int64_t count = spec.inputs[0].elements();
  const int64_t pieces = std::clamp<int64_t>(count / 4096, 1, 1024);
  WorkspaceLayout layout;
  const auto partial = layout.add<double>(pieces);
  return make_kernel([=](const Launch& launch) { sum_squares(launch, count, partial.in(launch), pieces); },
                     layout.bytes);
}

Prepared prepare_check_nan(const KernelSpec& spec) {
  const auto find = spec.inputs[0].dtype() == DType::Float64 ? find_nan<double> : find_nan<float>;
  return make_kernel([=, count = spec.inputs[0].elements()](const Launch& launch) { find(launch, count); });
}

Prepared prepare_autoflex(const KernelSpec& /*spec*/) { return make_kernel(&predict_scale); }

}  // namespace hetu::gpu_kernels
