#include "primitives/fused_images.h"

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

const Primitive kPackFilter{"pack_filter"};

const Primitive kTiledConv{
    .name = "tiled_conv",
    .flops =
        [](const Instruction& op) {
  return flops(op, op.attributes.flag("transposed") ? op.inputs[0].shape() : op.types[0].shape);
},
};

const Primitive kTiledFilterGradient{
    .name = "tiled_filter_gradient",
    .flops = [](const Instruction& op) { return flops(op, op.inputs[1].shape()); },
};

const Primitive kBatchStatistics{"batch_statistics"};
const Primitive kNormalise{"normalise"};

}  // namespace hetu
