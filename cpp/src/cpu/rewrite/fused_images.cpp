#include "cpu/rewrite/fused_images.h"

namespace hetu {
namespace {

/// Those of the direct method, whatever the tile.
double flops(const Instruction& op, const Shape& y) {
  return 2 * static_cast<double>(y.elements()) * static_cast<double>(op.attributes.list("filter").slice(1).elements());
}

}  // namespace

Attributes TiledConvolution::attributes(const Attributes& window, const Shape& filter, int64_t tile, bool transposed) {
  return window.with({"filter", filter}).with({"tile", tile}).with({"transposed", transposed});
}

namespace {

double flops_of_tiled_conv(const Instruction& op) {
  return flops(op, op.attributes.flag("transposed") ? op.inputs[0].shape() : op.types[0].shape);
}

bool tiled_conv_overwrites(const Instruction& conv, size_t input) {
  const bool is_filter = conv.attributes.integer("tile") > 1 && input + 1 == conv.inputs.size();
  return input >= 2 && !is_filter;
}

double flops_of_tiled_filter_gradient(const Instruction& op) { return flops(op, op.inputs[1].shape()); }

}  // namespace

const Primitive kPackFilter{"pack_filter", PrimitiveKind::Kernel, kNoGradientRule, unsharded,
                            kMemoryBound,  PrecisionClass::Packs, kOutOfPlace,     {.factors = 1}};

const Primitive kTiledConv{"tiled_conv",        PrimitiveKind::Kernel, kNoGradientRule,      unsharded,
                           flops_of_tiled_conv, PrecisionClass::Half,  tiled_conv_overwrites};

const Primitive kTiledFilterGradient{"tiled_filter_gradient",        PrimitiveKind::Kernel, kNoGradientRule, unsharded,
                                     flops_of_tiled_filter_gradient, PrecisionClass::Half,  kOutOfPlace};

}  // namespace hetu
