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

const Primitive kPackFilter{.name = "pack_filter", .precision = PrecisionClass::Packs, .factors = 1};

const Primitive kTiledConv{
    .name = "tiled_conv",
    .flops =
        [](const Instruction& op) {
  return flops(op, op.attributes.flag("transposed") ? op.inputs[0].shape() : op.types[0].shape);
},
    .precision = PrecisionClass::Half,
    .may_overwrite = [](const Instruction&, size_t input) { return input >= 2; },
};

const Primitive kTiledFilterGradient{
    .name = "tiled_filter_gradient",
    .flops = [](const Instruction& op) { return flops(op, op.inputs[1].shape()); },
    .precision = PrecisionClass::Half,
};

const Primitive kBatchStatistics{.name = "batch_statistics", .precision = PrecisionClass::Full};
const Primitive kNormalise{
    .name = "normalise",
    .may_overwrite = [](const Instruction&, size_t input) { return input != 1; },
};

}  // namespace hetu
