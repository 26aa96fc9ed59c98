#include "cpu/kernels/convolution/convolution.h"

#include <cstring>

#include "cpu/half_precision.h"
#include "cpu/kernels/convolution/image_groups.h"
#include "cpu/kernels/depthwise/grouped_convolution.h"

namespace hetu::cpu_kernels {
namespace {

// oneDNN keeps one running sum for each weight of a filter's gradient, which loses up to 1e-8 of itself with each
// pixel.
constexpr int64_t kMostOneDnnPixels = int64_t{1} << 14;
constexpr int64_t kLargestOneDnnImage = int64_t{1} << 16;

Prepared with_onednn(const KernelSpec& spec) {
  return spec.outputs[0].dtype() == DType::Float32 ? prepare_onednn_convolution(Convolution(spec)) : nullptr;
}

Prepared portable(const KernelSpec& spec) {
  return named("OpenBLAS", prepare_portable_convolution(spec, Convolution(spec)));
}

Prepared prepare_filter_gradient(const KernelSpec& spec) {
  const bool fits = spec.inputs[1].shape().slice(2).elements() <= kLargestOneDnnImage;
  Prepared kernel = fits ? prepare_in_image_groups(spec, kMostOneDnnPixels, with_onednn) : nullptr;
  return kernel ? std::move(kernel) : prepare_in_image_groups(spec, kMostPixelsInBlocks, portable);
}

}  // namespace

Prepared prepare_convolution(const KernelSpec& spec) {
  if (spec.inputs[0].elements() == 0 || spec.inputs[1].elements() == 0) {
    return make_kernel(
        [bytes = spec.outputs[0].type.bytes()](const Launch& launch) { std::memset(launch.arguments[2], 0, bytes); });
  }
  if (Convolution(spec).window.groups > 1 && spec.outputs[0].dtype() != DType::Float64) {
    return prepare_grouped_convolution(spec);
  }
  if (has_half_operand(spec)) return prepare_widened(spec);
  if (Convolution(spec).unknown == Convolution::Unknown::Filter) return prepare_filter_gradient(spec);
  Prepared kernel = with_onednn(spec);
  return kernel ? std::move(kernel) : portable(spec);
}

}  // namespace hetu::cpu_kernels
