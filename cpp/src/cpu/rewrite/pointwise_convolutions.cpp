// Channels-last images are a matrix with a row for each pixel, and a 1x1 filter is a matrix as it lies.
#include "cpu/rewrite/pointwise_convolutions.h"

#include <map>

#include "cpu/rewrite/fused_images.h"
#include "graph/ordering.h"
#include "primitives/fused_matmul.h"
#include "primitives/primitives.h"

namespace hetu {
namespace {

/// Whether the windows follow each other with no gap and no overlap.
bool has_patches(const Window& window) {
  return window.kernel == window.stride && window.padding == Shape{0, 0} &&
         (window.kernel.elements() == 1 || window.dilation == Shape{1, 1});
}

class PointwiseProducts {
 public:
  Value replace(Instruction& conv) {
    if (!conv.is(kTiledConv) && !conv.is(kTiledFilterGradient)) return {};
    const TiledConvolution p(conv.attributes);
    if (!has_patches(p.window)) return {};
    if (p.window.kernel.elements() > 1)
      return p.transposed ? unfold_patches(FusedConvolution::of(conv.output()), p) : Value{};
    if (conv.is(kTiledConv)) return multiply(FusedConvolution::of(conv.output()), p);
    return reshape(matmul(swap_axes(pixels(conv.inputs[1])), pixels(conv.inputs[0])), p.filter);
  }

 private:
  /// Images in another layout are copied for this, so all their readers share it.
  Value pixels(Value images) {
    Value& matrix = matrices_[{images.producer->index, images.output}];
    if (matrix) return matrix;
    const Shape& shape = images.shape();
    matrix = reshape(transpose(images, {0, 2, 3, 1}), {shape.elements() / shape[1], shape[1]});
    return matrix;
  }

  Value as_images(Value matrix, const Shape& shape) {
    const Value images = transpose(reshape(matrix, {shape[0], shape[2], shape[3], shape[1]}), {0, 3, 1, 2});
    matrices_[{images.producer->index, images.output}] = matrix;
    return images;
  }

  Value multiply(const FusedConvolution& conv, const TiledConvolution& p) {
    // Products pack a variable ahead of the runs, but not a filter that is worked out from some. Few rows need that.
    constexpr int64_t kFewRows = 512;
    const bool derived = p.packed && !under_views(conv.filter).made_by(kState);
    if (derived && conv.shape.elements() / p.outputs() <= kFewRows) return {};
    const Value weights = reshape(conv.filter, p.filter.slice(0, 2));
    FusedMatmul product(*matmul(pixels(conv.images), p.transposed ? weights : swap_axes(weights)).producer);
    if (conv.bias) product.addends.push_back(broadcast(pixels(conv.bias), product.type.shape));
    if (conv.addend) product.addends.push_back(pixels(conv.addend));
    product.relu = conv.relu;
    if (conv.gate) product.gate = pixels(conv.gate);
    return as_images(product.emit(), conv.shape);
  }

  /// A few channels would not fill the lanes of a data gradient, but a whole patch does. One copy then puts the
  /// patches in their places.
  Value unfold_patches(const FusedConvolution& conv, const TiledConvolution& p) {
    const Shape& grid = conv.images.shape();
    const bool covers = conv.shape.elements() == grid.elements() / grid[1] * p.filter.slice(1).elements();
    if (p.outputs() >= TiledConvolution::kAlignment || !covers || conv.addend || conv.relu || conv.gate) return {};
    const Value weights = reshape(transpose(conv.filter, {0, 2, 3, 1}), {p.filter[0], p.filter.slice(1).elements()});
    const Value patches = reshape(matmul(pixels(conv.images), weights),
                                  {grid[0], grid[2], grid[3], p.filter[2], p.filter[3] * p.outputs()});
    const Shape matrix{conv.shape.elements() / p.outputs(), p.outputs()};
    const Value images = as_images(reshape(transpose(patches, {0, 1, 3, 2, 4}), matrix), conv.shape);
    return conv.bias ? images + conv.bias : images;
  }

  std::map<std::pair<size_t, int>, Value> matrices_;
};

}  // namespace

void multiply_pointwise_convolutions(Graph& graph) {
  PointwiseProducts products;
  rewrite(graph, [&](Instruction& instruction) { return products.replace(instruction); });
  remove_dead(graph);
}

}  // namespace hetu
