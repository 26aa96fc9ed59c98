#include "cpu/convolution.h"

#include <cstring>

namespace hetu::cpu_kernels {

Prepared prepare_convolution(const KernelSpec& spec) {
  if (spec.inputs[0].elements() == 0 || spec.inputs[1].elements() == 0) {
    return make_kernel(
        [bytes = spec.outputs[0].type.bytes()](const Launch& launch) { std::memset(launch.arguments[2], 0, bytes); });
  }
  const Convolution problem(spec);
  Prepared kernel = spec.outputs[0].dtype() == DType::Float32 ? prepare_onednn_convolution(problem) : nullptr;
  return kernel ? std::move(kernel) : prepare_portable_convolution(spec, problem);
}

}  // namespace hetu::cpu_kernels
