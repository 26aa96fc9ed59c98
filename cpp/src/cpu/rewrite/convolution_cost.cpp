// Costs count the multiplications that a matrix product does in the same time. They were measured with AVX2, and
// depend on nothing but shapes, so that a run repeats bit for bit.
#include "cpu/rewrite/convolution_cost.h"

#include "core/parallel.h"

namespace hetu {
namespace {

constexpr double kCopyCost = 3;       // of moving an element into or out of a direct product
constexpr double kTransformCost = 7;  // of an element of a transformed tile
constexpr double kWeightCost = 10;    // of reading an element of the packed filter, which is rarely in the cache
constexpr double kPackingCost = 16;   // of making one

// Winograd's method rounds more, so it has to be clearly faster.
constexpr double kMargin = 0.85;

}  // namespace

int64_t cheapest_tile(const Window& window, const Shape& images, int64_t channels, bool repacked) {
  const int64_t kernel = window.kernel[0];
  const Shape ones{1, 1};
  if ((kernel != 3 && kernel != 5) || window.kernel[1] != kernel || window.stride != ones || window.dilation != ones) {
    return 1;
  }
  const auto in_vectors = [](int64_t count) { return static_cast<double>(ceil_div(count, 8) * 8); };
  const double outputs = in_vectors(images[1]);
  const auto cost = [&](int64_t tile) {
    const auto tiles = static_cast<double>(images[0] * ceil_div(images[2], tile) * ceil_div(images[3], tile));
    const auto points = static_cast<double>((tile + kernel - 1) * (tile + kernel - 1));
    const double weights = points * static_cast<double>(channels) * outputs;
    const double moves = tile == 1 ? kCopyCost * (points * static_cast<double>(channels) + outputs)
                                   : kTransformCost * points * (in_vectors(channels) + outputs);
    return tiles * (weights + moves) + weights * (kWeightCost + (repacked ? kPackingCost : 0));
  };
  // With more than 6 points a side, the error would pass 5e-6 of the largest output.
  const int64_t tile = kernel == 3 && cost(4) < cost(2) ? 4 : 2;
  return cost(tile) < kMargin * cost(1) ? tile : 1;
}

}  // namespace hetu
