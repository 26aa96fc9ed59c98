#include "cpu/slicing.h"

#include <algorithm>

#include "primitives/primitives.h"

namespace hetu {
namespace {

bool is_among(const Primitive& primitive, std::initializer_list<const Primitive*> list) {
  return std::ranges::count(list, &primitive) > 0;
}

bool has_no_weights(const Primitive& primitive) {
  return is_among(primitive, {&kSum, &kMaxPool, &kAvgPool, &kMaxPoolGradient, &kAvgPoolGradient});
}

}  // namespace

Slicing::Slicing(const KernelSpec& spec) : axes(spec.inputs.size() + spec.outputs.size(), kWhole) {
  const Primitive& primitive = spec.primitive;
  const Shape& result = spec.outputs[0].shape();
  if (result.empty() || result.elements() == 0) return;
  sums = &primitive == &kConvFilterGradient || (&primitive == &kSum && result[0] == 1);
  if (sums) {
    std::fill_n(axes.begin(), spec.inputs.size(), 0);
    return;
  }
  const bool uniform = has_no_weights(primitive);
  if (!uniform && !is_among(primitive, {&kConv, &kConvDataGradient})) return;
  // Each sample stands alone. A convolution's second input is its filter.
  std::fill_n(axes.begin(), uniform ? spec.inputs.size() : 1, 0);
  std::fill_n(axes.begin() + std::ssize(spec.inputs), uniform ? spec.outputs.size() : 1, 0);
}

}  // namespace hetu
