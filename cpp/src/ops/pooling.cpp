#include "ops/window_attributes.h"
#include "primitives/along_axis.h"
#include "primitives/window.h"

namespace hetu {
namespace {

template <auto Pool>
Value lower_gradient(Lowering& op) {
  require_shape(may_match(op[0].shape(), op[1].shape()), "the output {} and its gradient {} must have one shape", op[0],
                op[1]);
  return vector_jacobian_product(op[2], op[1], [&](Value x) { return Pool(x, op.attributes); });
}

void check_pool(const Attributes& attributes, size_t /*operands*/) {
  const Shape& kernel = attributes.list("kernel");
  const Shape& padding = attributes.list("padding");
  require_value(std::ranges::equal(kernel, padding, std::greater{}), "the kernel {} must be larger than the padding {}",
                kernel, padding);
  // A float32 must hold each place exactly.
  require_value(kernel[0] <= (1 << 24) / kernel[1], "the kernel {} must hold at most 2^24 pixels", kernel);
  require_value(attributes.list("dilation") == Shape{1, 1} && attributes.integer("groups") == 1,
                "a pool has no dilation and no groups");
}

Node apply_pool(const Operator& op, std::vector<Node> inputs, const PoolOptions& options, const Site& site) {
  const Attributes window = window_attributes({.padding = options.padding, .stride = options.stride});
  return apply(op, std::move(inputs), window.with({"kernel", pair_of(options.kernel)}), site);
}

std::string pooling(std::string_view name, std::string_view inputs) { return windowed(name, inputs, ", kernel: pair"); }

constexpr OperatorTraits kPools{.check = check_pool};

const Operator kMaxPoolOp{pooling("max_pool2d", "x"), kPools,
                          [](Lowering& op) { return max_pool(op[0], op.attributes); }};
const Operator kAvgPoolOp{pooling("avg_pool2d", "x"), kPools,
                          [](Lowering& op) { return avg_pool(op[0], op.attributes); }};
const Operator kMaxPoolGradientOp{pooling("max_pool2d_gradient", "y, gradient, x"), kPools, lower_gradient<max_pool>};
const Operator kAvgPoolGradientOp{pooling("avg_pool2d_gradient", "y, gradient, x"), kPools, lower_gradient<avg_pool>};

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
