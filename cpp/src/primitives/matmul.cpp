#include "primitives/inference/packed.h"
#include "primitives/primitives.h"

namespace hetu {
namespace {

// `a` times `b`, as the gradient of `operand`. If that is a swapped view, the product is computed swapped too, so
// that it comes out in the layout of the tensor under the view.
Value product_for(Value operand, Value a, Value b) {
  return is_swap(operand) ? swap_axes(matmul(swap_axes(b), swap_axes(a))) : matmul(a, b);
}

Values matmul_gradient(const Backward& op) {
  return {product_for(op[0], op.gradient, swap_axes(op[1])), product_for(op[1], swap_axes(op[0]), op.gradient)};
}

bool is_addend(const Instruction& product, size_t input) {
  // A GELU's argument, which may be an output too, must have memory of its own.
  if (product.attributes.has("gelu")) return false;
  return input >= 2 && input < product.inputs.size() - (product.attributes.flag("gated") ? 1 : 0);
}

AxisLabels labels_of_matmul(const Instruction& instruction) {
  const int m = instruction.inputs[0].rank() - 2;
  const Shape batch = axes_in_order(m);
  const int k = m + 1;
  const int n = m + 2;
  return {{batch.followed_by({m, k}), batch.followed_by({k, n})}, {batch.followed_by({m, n})}, true};
}

double matmul_flops(const Instruction& product) {
  return 2 * static_cast<double>(product.types[0].shape.elements()) *
         static_cast<double>(product.inputs[0].shape().back());
}

}  // namespace

Value csr_matmul(Value sparse, Value dense, bool transposed) {
  require_shape(sparse.rank() == 2, "{} is no matrix", sparse);
  const int64_t inner = sparse.shape()[transposed ? 0 : 1];
  require_shape(may_equal(inner, dense.size(0)),
                "cannot multiply {}{} by {}. The inner sizes, {} and {}, must be equal",
                transposed ? "the transpose of " : "", sparse, dense, inner, dense.shape()[0]);
  const Shape shape{sparse.shape()[transposed ? 1 : 0], dense.shape()[1]};
  return dense.graph().emit(kCsrMatmul, {sparse, dense}, {{dense.dtype(), shape}}, {{"transposed", transposed}});
}

namespace {

Values gradient_of_csr_matmul(const Backward& op) {
  return Values{{}, csr_matmul(op[0], op.gradient, !op.attributes.flag("transposed"))};
}

}  // namespace

const Primitive kMatmul{"matmul",     PrimitiveKind::Kernel, matmul_gradient, labels_of_matmul,
                        matmul_flops, PrecisionClass::Half,  is_addend};

const Primitive kCsrMatmul{"csr_matmul", PrimitiveKind::Kernel, gradient_of_csr_matmul,
                           unsharded,    kMemoryBound,          PrecisionClass::Follows,
                           kOutOfPlace};

Value matmul(Value a, Value b) {
  const int last = a.rank() - 1;
  require_shape(may_equal(a.size(last), b.size(last - 1)),
                "cannot multiply {} by {}. The inner sizes, {} and {}, must be equal", a, b, a.shape()[last],
                b.shape()[last - 1]);
  if (const Value product = packed_matmul(a, b)) return product;
  Shape shape = refined(a.shape().slice(0, last - 1), b.shape()).followed_by(a.shape().slice(last - 1));
  shape[last] = b.shape()[last];
  return emit(kMatmul, {a, b}, shape, {{"relu", false}, {"gated", false}, {"packed", false}});
}

}  // namespace hetu
