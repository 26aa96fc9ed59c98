// Built in place of onednn_convolution.cpp where that library is absent.
#include "cpu/kernels/convolution/convolution.h"

namespace hetu::cpu_kernels {

Prepared prepare_onednn_convolution(const Convolution& /*problem*/) { return nullptr; }

std::string describe_onednn() {
  return "unavailable: not found when Hetu was built. Convolution uses portable kernels";
}

}  // namespace hetu::cpu_kernels
