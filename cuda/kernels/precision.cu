#include "kernels/fault.cuh"
#include "kernels/launch.cuh"
#include "primitives/autoflex.h"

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

Prepared prepare_check_nan(const KernelSpec& spec) {
  const auto find = spec.inputs[0].dtype() == DType::Float64 ? find_nan<double> : find_nan<float>;
  return make_kernel([=, count = spec.inputs[0].elements()](const Launch& launch) { find(launch, count); });
}

Prepared prepare_autoflex(const KernelSpec& /*spec*/) { return make_kernel(&predict_scale); }

}  // namespace hetu::gpu_kernels
