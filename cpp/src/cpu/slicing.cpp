#include "cpu/slicing.h"

#include <algorithm>

#include "cpu/rewrite/fused_images.h"
#include "cpu/rewrite/fused_norms.h"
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
  sums = is_among(primitive, {&kConvFilterGradient, &kTiledFilterGradient}) || (&primitive == &kSum && result[0] == 1);
  if (sums) {
    std::fill_n(axes.begin(), spec.inputs.size(), 0);
    return;
  }
  const bool uniform = has_no_weights(primitive);
  if (!uniform && !is_among(primitive, {&kConv, &kConvDataGradient, &kTiledConv, &kNormalise})) return;
  // Each sample stands alone. The second input is a weight, and later ones are addends, gates or a bias.
  for (size_t i = 0; i < spec.inputs.size(); ++i) {
    const bool by_sample = i == 0 || (i > 1 && spec.inputs[i].shape() == result);
    if (uniform || by_sample) axes[i] = 0;
  }
  std::fill_n(axes.begin() + std::ssize(spec.inputs), uniform ? spec.outputs.size() : 1, 0);
}

}  // namespace hetu
