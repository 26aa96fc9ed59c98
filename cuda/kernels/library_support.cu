// Small launches that complete a library's work.
#include "kernels/launch.cuh"

namespace hetu::gpu_kernels {

void scale(Stream& stream, float* data, int64_t count, double factor) {
  for_each(stream, count, [=] __device__(int64_t i) { data[i] = static_cast<float>(data[i] * factor); });
}

void inverse_deviations(Stream& stream, float* out, const float* variance, int64_t count, double eps) {
  for_each(stream, count, [=] __device__(int64_t i) { out[i] = static_cast<float>(1 / std::sqrt(variance[i] + eps)); });
}

}  // namespace hetu::gpu_kernels
