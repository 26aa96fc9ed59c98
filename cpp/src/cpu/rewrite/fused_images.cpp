#include "cpu/rewrite/fused_images.h"

#include <algorithm>

#include "primitives/primitives.h"

namespace hetu {
namespace {

/// Those of the direct method, whatever the tile.
double flops(const Instruction& op, const Shape& y) {
  return 2 * static_cast<double>(y.elements()) * static_cast<double>(op.attributes.list("filter").slice(1).elements());
}

double flops_of_tiled_conv(const Instruction& op) {
  return flops(op, op.attributes.flag("transposed") ? op.inputs[0].shape() : op.types[0].shape);
}

bool tiled_conv_overwrites(const Instruction& conv, size_t input) {
  const bool is_filter =
      conv.attributes.flag("packed") && conv.attributes.integer("tile") > 1 && input + 1 == conv.inputs.size();
  return input >= 2 && !is_filter;
}

double flops_of_tiled_filter_gradient(const Instruction& op) { return flops(op, op.inputs[1].shape()); }

}  // namespace

TiledConvolution::TiledConvolution(const Attributes& window, const Shape& filter, bool transposed)
    : filter(filter), window(window, filter.slice(2)), transposed(transposed) {}

TiledConvolution::TiledConvolution(const Attributes& attributes)
    : filter(attributes.list("filter")),
      window(attributes, filter.slice(2)),
      transposed(attributes.flag("transposed")),
      tile(attributes.integer("tile")),
      pairs(attributes.flag("pairs")),
      planar(attributes.flag("planar")),
      packed(attributes.flag("packed")) {}

Attributes TiledConvolution::attributes() const {
  return {{"padding", window.padding},
          {"stride", window.stride},
          {"dilation", window.dilation},
          {"groups", window.groups},
          {"filter", filter},
          {"transposed", transposed},
          {"tile", tile},
          {"pairs", pairs},
          {"planar", planar},
          {"packed", packed}};
}

int64_t TiledConvolution::tiles_along(int axis, int64_t extent) const {
  const int64_t pixels = (extent + phases(axis) - 1) / phases(axis);
  const int64_t step = tile_side(axis) * interleaved(axis);
  return pixels / step * interleaved(axis) + std::min(pixels % step, interleaved(axis));
}

int64_t TiledConvolution::points_along(int axis) const {
  if (tile_side(axis) == 1) return 1;
  return doubles() ? tile + 1 : (tile - 1) * (transposed ? 1 : window.stride[axis]) + phase_taps(axis);
}

int64_t TiledConvolution::matrices() const {
  if (tile == 1 || window.stride[0] != 2 || window.kernel[0] != 3) return points();
  // The points of the outer taps have one each, and those of the middle tap share one.
  const int64_t side = points_along(0) / 2 + 2;
  return side * side;
}

FusedConvolution FusedConvolution::of(Value result) {
  const Instruction& conv = *result.producer;
  size_t next = 2;
  const auto optional = [&](std::string_view name) {
    return conv.attributes.flag(name) ? conv.inputs[next++] : Value{};
  };
  return {.images = conv.inputs[0],
          .filter = conv.inputs[1].operand(0),
          .method = TiledConvolution(conv.attributes),
          .shape = result.shape(),
          .bias = optional("bias"),
          .addend = optional("addend"),
          .relu = conv.attributes.flag("relu"),
          .gate = optional("gate")};
}

Value FusedConvolution::emit() const {
  Attributes attributes = method.attributes();
  Values inputs{
      images, method.packed ? hetu::emit(kPackFilter, {filter}, method.packed_shape(), attributes) : flattened(filter)};
  attributes = attributes.with({"relu", relu});
  for (const auto& [name, value] : {std::pair("bias", bias), std::pair("addend", addend), std::pair("gate", gate)}) {
    attributes = attributes.with({name, static_cast<bool>(value)});
    if (value) inputs.push_back(value);
  }
  if (method.packed && method.tile > 1) inputs.push_back(flattened(filter));
  return hetu::emit(kTiledConv, std::move(inputs), shape, attributes);
}

const Primitive kPackFilter{"pack_filter", PrimitiveKind::Kernel, kNoGradientRule, unsharded,
                            kMemoryBound,  PrecisionClass::Packs, kOutOfPlace,     {.factors = 1}};

const Primitive kTiledConv{"tiled_conv",        PrimitiveKind::Kernel, kNoGradientRule,       unsharded,
                           flops_of_tiled_conv, PrecisionClass::Half,  tiled_conv_overwrites, {.factors = 1}};

const Primitive kTiledFilterGradient{"tiled_filter_gradient",        PrimitiveKind::Kernel, kNoGradientRule, unsharded,
                                     flops_of_tiled_filter_gradient, PrecisionClass::Half,  kOutOfPlace};

}  // namespace hetu
