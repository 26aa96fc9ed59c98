// Small launches that complete a library's work.
#include "core/elements.h"
#include "kernels/launch.cuh"

namespace hetu::gpu_kernels {
namespace {

template <class T>
void rectify_elements(Stream& stream, T* data, int64_t count) {
  for_each(stream, count, [=] __device__(int64_t i) {
    if (convert<double>(data[i]) < 0) data[i] = T{};
  });
}

}  // namespace

void rectify(Stream& stream, DType dtype, void* data, int64_t count) {
  if (dtype == DType::Float64) rectify_elements(stream, static_cast<double*>(data), count);
  else if (dtype == DType::Float16) rectify_elements(stream, static_cast<Float16*>(data), count);
  else if (dtype == DType::BFloat16) rectify_elements(stream, static_cast<BFloat16*>(data), count);
  else rectify_elements(stream, static_cast<float*>(data), count);
}

}  // namespace hetu::gpu_kernels
