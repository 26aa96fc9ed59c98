#include "ops/window_attributes.h"
#include "primitives/along_axis.h"
#include "primitives/window.h"

namespace hetu {
namespace {

template <auto Pool>
Value lower_gradient(Lowering& op) {
  require_shape(op[0].shape() == op[1].shape(), "the output {} and its gradient {} must have one shape", op[0], op[1]);
  return vector_jacobian_product(op[2], op[1], [&](Value x) { return Pool(x, op.node.attributes); });
}

Node apply_pool(const Operator& op, std::vector<Node> inputs, const PoolOptions& options, const Site& site) {
  const Attributes window = window_attributes(op, {.padding = options.padding, .stride = options.stride}, site);
  const Shape kernel{options.kernel.height, options.kernel.width};
  require_argument(kernel[0] > options.padding.height && kernel[1] > options.padding.width, op, site,
                   "the kernel {} must be larger than the padding {}", kernel, window.list("padding"));
  // A float32 must hold each place exactly.
  require_argument(kernel[0] <= (1 << 24) / kernel[1], op, site, "the kernel {} must hold at most 2^24 pixels", kernel);
  return apply(op, std::move(inputs), window.with({"kernel", kernel}), site);
}

const Operator kMaxPoolOp{"max_pool2d", [](Lowering& op) { return max_pool(op[0], op.node.attributes); }};
const Operator kAvgPoolOp{"avg_pool2d", [](Lowering& op) { return avg_pool(op[0], op.node.attributes); }};
const Operator kMaxPoolGradientOp{"max_pool2d_gradient", lower_gradient<max_pool>};
const Operator kAvgPoolGradientOp{"avg_pool2d_gradient", lower_gradient<avg_pool>};

}  // namespace

Node max_pool2d_op(const Node& x, const PoolOptions& options, const Site& site) {
  return apply_pool(kMaxPoolOp, {x}, options, site);
}

Node avg_pool2d_op(const Node& x, const PoolOptions& options, const Site& site) {
  return apply_pool(kAvgPoolOp, {x}, options, site);
}

Node max_pool2d_gradient_op(const Node& y, const Node& gradient, const Node& x, const PoolOptions& options,
                            const Site& site) {
  return apply_pool(kMaxPoolGradientOp, {y, gradient, x}, options, site);
}

Node avg_pool2d_gradient_op(const Node& y, const Node& gradient, const Node& x, const PoolOptions& options,
                            const Site& site) {
  return apply_pool(kAvgPoolGradientOp, {y, gradient, x}, options, site);
}

}  // namespace hetu
