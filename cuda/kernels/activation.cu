// What stands in for an epilogue of cuBLASLt.
#include "backend/tanh_gelu.h"
#include "core/elements.h"
#include "kernels/gemm_arguments.h"
#include "kernels/launch.cuh"

namespace hetu::gpu_kernels {
namespace {

template <class Stored>
void activate(Stream& stream, Activation activation, const MergedAxes& axes, void* result, void* auxiliary) {
  using T = std::conditional_t<std::is_same_v<Stored, double>, double, float>;
  const Indexer<2> indexer(axes);
  for_each(stream, axes.extents.elements(), [=] __device__(int64_t i) {
    const auto offsets = indexer(i);
    Stored& y = static_cast<Stored*>(result)[offsets.of[0]];
    Stored* x = auxiliary != nullptr ? static_cast<Stored*>(auxiliary) + offsets.of[1] : nullptr;
    const T value = convert<T>(y);
    if (activation == Activation::Relu) {
      if (value < 0) y = Stored{};
    } else if (activation == Activation::Gelu) {
      if (x != nullptr) *x = y;
      y = convert<Stored>(TanhGelu<T>(value).value());
    } else if (x != nullptr) {
      y = convert<Stored>(value * TanhGelu<T>(convert<T>(*x)).slope());
    }
  });
}

}  // namespace

ActivationLaunch::ActivationLaunch(Activation activation, const View& result, const View* auxiliary)
    : activation_(activation),
      dtype_(result.dtype()),
      axes_(result.shape(), memory_order(result),
            {result.strides, (auxiliary != nullptr ? *auxiliary : result).strides}) {}

void ActivationLaunch::run(Stream& stream, void* result, void* auxiliary) const {
  auto* launch = dtype_ == DType::Float64 ? activate<double> : activate<float>;
  if (is_half(dtype_)) launch = dtype_ == DType::Float16 ? activate<Float16> : activate<BFloat16>;
  launch(stream, activation_, axes_, result, auxiliary);
}

}  // namespace hetu::gpu_kernels
