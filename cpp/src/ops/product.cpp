#include "hetu/ops/product.h"

#include "ops/primitives.h"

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

double matmul_flops(const Instruction& product) {
  return 2 * static_cast<double>(product.types[0].shape.elements()) *
         static_cast<double>(product.inputs[0].shape().back());
}

Value csr_matmul(Value sparse, Value dense, bool transposed) {
  const int64_t inner = sparse.shape()[transposed ? 0 : 1];
  require_shape(inner == dense.shape()[0], "cannot multiply {}{} by {}. The inner sizes, {} and {}, must be equal",
                transposed ? "the transpose of " : "", sparse, dense, inner, dense.shape()[0]);
  const Shape shape{sparse.shape()[transposed ? 1 : 0], dense.shape()[1]};
  return dense.graph().emit(kCsrMatmul, {sparse, dense}, {{dense.dtype(), shape}}, {{"transposed", transposed}});
}

Value swapped_if(bool swap, Value x) { return swap ? swap_axes(x) : x; }

Value flagged_matmul(const Lowering& op) {
  return matmul(swapped_if(op.flag("trans_a"), op[0]), swapped_if(op.flag("trans_b"), op[1]));
}

Value lower_dot(Lowering& op) {
  require_shape(op[0].rank() > 0 && op[1].rank() > 0, "cannot multiply {} by {}: each needs an axis", op[0], op[1]);
  const Value a = op[0].rank() == 1 ? reshape(op[0], {1, op[0].shape()[0]}) : op[0];
  const Value b = op[1].rank() == 1 ? reshape(op[1], {op[1].shape()[0], 1}) : op[1];
  Shape shape = broadcast_shapes(a.shape().slice(0, a.rank() - 2), b.shape().slice(0, b.rank() - 2));
  const auto batched = [&](Value x) { return broadcast(x, shape.followed_by(x.shape().slice(x.rank() - 2))); };
  // One weight matrix for the whole batch makes one tall product, whose gradient needs no sum.
  const Value product = b.rank() == 2
                            ? matmul(reshape(a, {a.shape().slice(0, a.rank() - 1).elements(), a.shape().back()}), b)
                            : matmul(batched(a), batched(b));
  if (op[0].rank() > 1) shape.push_back(a.shape()[a.rank() - 2]);
  if (op[1].rank() > 1) shape.push_back(b.shape().back());
  return reshape(product, shape);
}

constexpr OperatorTraits kSparseFirst{.exact = only(0), .no_gradient = only(0), .sparse = only(0)};

const Operator kMatmulOp{"matmul", [](Lowering& op) {
  require_shape(op[0].rank() == 2 && op[1].rank() == 2,
                "cannot multiply {} by {}. Both must be matrices; batch_matmul_op takes more axes", op[0], op[1]);
  return flagged_matmul(op);
}};

const Operator kBatchMatmulOp{"batch_matmul", [](Lowering& op) {
  const int batch_axes = op[0].rank() - 2;
  require_shape(batch_axes >= 0 && op[0].rank() == op[1].rank() &&
                    op[0].shape().slice(0, batch_axes) == op[1].shape().slice(0, batch_axes),
                "cannot multiply {} by {}. Both must be matrices, with equal axes before them", op[0], op[1]);
  return flagged_matmul(op);
}};

const Operator kDotOp{"dot", lower_dot};

const Operator kMatrixDotOp{"matrix_dot", [](Lowering& op) {
  require_shape(
      op[0].rank() == 2 && (op[1].shape() == Shape{op[0].shape()[0], 1} || op[1].shape() == Shape{op[0].shape()[0]}),
      "cannot scale the rows of {} by {}. Give a matrix, and a column with one factor a row", op[0], op[1]);
  return op[0] * reshape(op[1], {op[0].shape()[0], 1});
}};

const Operator kCsrmvOp{"csrmv", kSparseFirst, [](Lowering& op) {
  require_shape(op[1].rank() == 1, "cannot multiply {} by {}, which is no vector", op[0], op[1]);
  const Value product = csr_matmul(op[0], reshape(op[1], {op[1].shape()[0], 1}), op.flag("trans_a"));
  return reshape(product, {product.shape()[0]});
}};

const Operator kCsrmmOp{"csrmm", kSparseFirst, [](Lowering& op) {
  require_shape(op[1].rank() == 2, "cannot multiply {} by {}, which is no matrix", op[0], op[1]);
  return csr_matmul(op[0], swapped_if(op.flag("trans_b"), op[1]), op.flag("trans_a"));
}};

}  // namespace

const Primitive kMatmul{.name = "matmul", .gradient = matmul_gradient, .flops = matmul_flops};

const Primitive kCsrMatmul{"csr_matmul", PrimitiveKind::Kernel, [](const Backward& op) {
  return Values{{}, csr_matmul(op[0], op.gradient, !op.attributes.flag("transposed"))};
}};

Value matmul(Value a, Value b) {
  const int last = a.rank() - 1;
  require_shape(a.shape()[last] == b.shape()[last - 1],
                "cannot multiply {} by {}. The inner sizes, {} and {}, must be equal", a, b, a.shape()[last],
                b.shape()[last - 1]);
  Shape shape = a.shape();
  shape[last] = b.shape()[last];
  return emit(kMatmul, {a, b}, shape, {{"relu", false}});
}

Node matmul_op(const Node& a, const Node& b, bool trans_a, bool trans_b, const Site& site) {
  return apply(kMatmulOp, {a, b}, {{"trans_a", trans_a}, {"trans_b", trans_b}}, site);
}

Node batch_matmul_op(const Node& a, const Node& b, bool trans_a, bool trans_b, const Site& site) {
  return apply(kBatchMatmulOp, {a, b}, {{"trans_a", trans_a}, {"trans_b", trans_b}}, site);
}

Node dot_op(const Node& a, const Node& b, const Site& site) { return apply(kDotOp, {a, b}, {}, site); }
Node matrix_dot_op(const Node& a, const Node& b, const Site& site) { return apply(kMatrixDotOp, {a, b}, {}, site); }

Node csrmv_op(const Node& sparse, const Node& vector, bool trans, const Site& site) {
  return apply(kCsrmvOp, {sparse, vector}, {{"trans_a", trans}}, site);
}

Node csrmm_op(const Node& sparse, const Node& matrix, bool trans_a, bool trans_b, const Site& site) {
  return apply(kCsrmmOp, {sparse, matrix}, {{"trans_a", trans_a}, {"trans_b", trans_b}}, site);
}

}  // namespace hetu
