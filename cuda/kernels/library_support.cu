// Small launches that complete a library's work.
#include "kernels/launch.cuh"

namespace hetu::gpu_kernels {

}  // namespace hetu::gpu_kernels
