// Costs count the multiplications that a matrix product does in the same time. They depend on nothing but shapes, so
// that a run repeats bit for bit.
#include "cpu/rewrite/convolution_cost.h"

#include "core/parallel.h"

namespace hetu {
namespace {

constexpr double kCopyCost = 3;       // of moving an element into or out of a direct product
constexpr double kTransformCost = 7;  // of an element of a transformed tile
constexpr double kWeightCost = 10;    // of an element of the packed filter, which is rarely in the cache
constexpr double kPackingCost = 8;    // of making one beforehand

// Products are slower by this factor where a block of transformed tiles has too many elements for the cache.
constexpr double kSpillCost = 1.2;
constexpr double kCachedPoints = 12000;  // of one tile, for all channels and outputs

// Winograd's method rounds more, so it has to be clearly faster.
constexpr double kMargin = 0.85;

/// The tiles that Winograd's method has for this window.
std::vector<int64_t> winograd_tiles(const TiledConvolution& p) {
  const Window& window = p.window;
  const Shape ones{1, 1};
  if (window.stride == Shape{2, 2} && window.dilation == ones) {
    if (window.kernel == Shape{4, 4}) return {3};
    if (window.kernel == Shape{3, 3} && !p.transposed) return {4};
    if (window.kernel == Shape{3, 3} && window.padding[0] % 2 == 1 && window.padding[1] % 2 == 1) return {8};
  }
  const int64_t kernel = std::max(window.kernel[0], window.kernel[1]);
  const bool is_line = window.kernel.elements() == kernel;
  if (window.stride != ones || (!is_line && window.kernel[0] != window.kernel[1])) return {};
  if (kernel == 5) return {2};
  if (kernel != 3) return {};
  return is_line ? std::vector<int64_t>{4} : std::vector<int64_t>{2, 4};
}

/// Neighbouring outputs of a phase have to read neighbouring pixels, and to fill some vectors.
bool suits_planes(const TiledConvolution& p, const Shape& images) {
  constexpr int64_t kFewestPixels = 32;
  const Shape ones{1, 1};
  return p.outputs() <= TiledConvolution::kMostPlanarOutputs && (p.transposed || p.window.stride == ones) &&
         p.window.dilation == ones && p.tiles(images) >= kFewestPixels * images[0];
}

double cost_of(const TiledConvolution& p, const Shape& images) {
  const auto in_vectors = [](int64_t count) { return static_cast<double>(ceil_div(count, 8) * 8); };
  const auto points = static_cast<double>(p.points());
  const auto phases = static_cast<double>(p.phases());
  const double depth = static_cast<double>(p.depth()) / (p.pairs ? 2 : 1);
  const double outputs = in_vectors(p.outputs());
  const double weights = static_cast<double>(p.matrices()) * depth * outputs;
  const double moves = p.tile == 1 ? kCopyCost * (depth + phases * outputs)
                                   : kTransformCost * points * phases * (in_vectors(p.channels()) + outputs);
  const bool spills = p.tile > 1 && points * (in_vectors(p.channels()) + outputs) > kCachedPoints;
  const double products = points * depth * outputs * (spills ? kSpillCost : 1);
  const double packing = p.packed || has_few_tiles(p, images) ? 0 : kPackingCost;
  return static_cast<double>(p.tiles(images)) * (products + moves) + weights * (kWeightCost + packing);
}

}  // namespace

bool has_few_tiles(const TiledConvolution& p, const Shape& images) {
  constexpr int64_t kCachedWeights = 1 << 17;
  constexpr int64_t kCachedRows = 4608;
  const int64_t tiles = p.tiles(images);
  return p.packed_shape().elements() >= kCachedWeights && tiles <= p.outputs() &&
         tiles * p.points() * p.phases() <= kCachedRows;
}

TiledConvolution cheapest_method(TiledConvolution direct, const Shape& images, bool exact) {
  if (suits_planes(direct, images)) {
    direct.planar = true;
    direct.packed = false;
    return direct;
  }
  TiledConvolution best = direct;
  double least = cost_of(direct, images);
  for (const int64_t tile : exact ? std::vector<int64_t>{} : winograd_tiles(direct)) {
    TiledConvolution winograd = direct;
    winograd.tile = tile;
    const double cost = cost_of(winograd, images) / kMargin;
    if (cost >= least) continue;
    least = cost;
    best = winograd;
  }
  direct.pairs = true;
  best.pairs = cost_of(direct, images) < cost_of(best, images);
  return best;
}

}  // namespace hetu
