#include "hetu/ops/product.h"

#include <algorithm>

#include "primitives/inference/packed.h"
#include "primitives/primitives.h"

namespace hetu {
namespace {

Value swapped_if(bool swap, Value x) { return swap ? swap_axes(x) : x; }

Value flagged_matmul(const Lowering& op) {
  return matmul(swapped_if(op.flag("trans_a"), op[0]), swapped_if(op.flag("trans_b"), op[1]));
}

void require_matrices(Value a, Value b) {
  require_shape(a.rank() == 2 && b.rank() == 2,
                "cannot multiply {} by {}. Both must be matrices; batch_matmul_op takes more axes", a, b);
}

void require_batches(Value a, Value b) {
  const int batch_axes = a.rank() - 2;
  require_shape(batch_axes >= 0 && a.rank() == b.rank() &&
                    may_match(a.shape().slice(0, batch_axes), b.shape().slice(0, batch_axes)),
                "cannot multiply {} by {}. Both must be matrices, with equal axes before them", a, b);
}

/// With one row for each vector along the last axis.
Value as_rows(Value x) { return reshape(x, {x.shape().slice(0, x.rank() - 1).count(), x.shape().back()}); }

Value lower_linear(Lowering& op) {
  require_shape(op[0].rank() >= (op.flag("trans_a") ? 2 : 1) && op[1].rank() == 2,
                "cannot multiply {} by {}. The first needs rows, and the second must be a matrix", op[0], op[1]);
  const Value x = swapped_if(op.flag("trans_a"), op[0]);
  const Value product = matmul(as_rows(x), swapped_if(op.flag("trans_b"), op[1]));
  Shape shape = x.shape();
  shape[x.rank() - 1] = product.shape()[1];
  // Added before the rows regain their axes, the bias can be what the product starts from.
  if (op[2].rank() == 1) return reshape(product + broadcast(op[2], product.shape()), shape);
  return reshape(product, shape) + broadcast(op[2], shape);
}

template <auto RequireFactors>
Value lower_added_product(Lowering& op) {
  RequireFactors(op[1], op[2]);
  const Value product = matmul(op[1], op[2]);
  return broadcast(op[0] * op.number("beta"), product.shape()) + product * op.number("alpha");
}

/// The axes of a tensor, parted into those that are contracted and the rest.
struct Contraction {
  Contraction(Value x, const Shape& axes) {
    for (const int64_t axis : axes) {
      require_shape(std::ranges::count(summed, axis_of(x, axis)) == 0, "the axes {} repeat", axes);
      summed.push_back(axis_of(x, axis));
      summed_extents.push_back(x.shape()[summed.back()]);
    }
    for (int axis = 0; axis < x.rank(); ++axis) {
      if (std::ranges::count(summed, axis) > 0) continue;
      free.push_back(axis);
      free_extents.push_back(x.shape()[axis]);
    }
  }

  Shape summed, summed_extents, free, free_extents;
};

Value lower_tensordot(Lowering& op) {
  const Contraction a(op[0], op.list("axes_a"));
  const Contraction b(op[1], op.list("axes_b"));
  require_shape(may_match(a.summed_extents, b.summed_extents),
                "cannot contract the axes {} of {} with the axes {} of {}. Their sizes must be equal", a.summed, op[0],
                b.summed, op[1]);
  const int64_t inner = a.summed_extents.count();
  const Value left = reshape(transpose(op[0], a.free.followed_by(a.summed)), {a.free_extents.count(), inner});
  const Value right = reshape(transpose(op[1], b.summed.followed_by(b.free)), {inner, b.free_extents.count()});
  return at_least_1d(reshape(matmul(left, right), a.free_extents.followed_by(b.free_extents)));
}

Value lower_dot(Lowering& op) {
  require_shape(op[0].rank() > 0 && op[1].rank() > 0, "cannot multiply {} by {}: each needs an axis", op[0], op[1]);
  const Value a = op[0].rank() == 1 ? reshape(op[0], {1, op[0].shape()[0]}) : op[0];
  const Value b = op[1].rank() == 1 ? reshape(op[1], {op[1].shape()[0], 1}) : op[1];
  Shape shape = broadcast_shapes(a.shape().slice(0, a.rank() - 2), b.shape().slice(0, b.rank() - 2));
  const auto batched = [&](Value x) { return broadcast(x, shape.followed_by(x.shape().slice(x.rank() - 2))); };
  // One weight matrix for the whole batch makes one tall product, whose gradient needs no sum.
  const Value product = b.rank() == 2 ? matmul(as_rows(a), b) : matmul(batched(a), batched(b));
  if (op[0].rank() > 1) shape.push_back(a.shape()[a.rank() - 2]);
  if (op[1].rank() > 1) shape.push_back(b.shape().back());
  return reshape(product, shape);
}

constexpr OperatorTraits kSparseFirst{.exact = only(0), .no_gradient = only(0), .sparse = only(0)};

const Operator kMatmulOp{"matmul(a, b; trans_a: bool = 0, trans_b: bool = 0)", kMultiplies, [](Lowering& op) {
  require_matrices(op[0], op[1]);
  return flagged_matmul(op);
}};

const Operator kBatchMatmulOp{"batch_matmul(a, b; trans_a: bool = 0, trans_b: bool = 0)", kMultiplies,
                              [](Lowering& op) {
  require_batches(op[0], op[1]);
  return flagged_matmul(op);
}};

const Operator kDotOp{"dot(a, b)", kMultiplies, lower_dot};
const Operator kTensordotOp{"tensordot(a, b; axes_a: ints, axes_b: ints)", kMultiplies, lower_tensordot};
const Operator kLinearOp{"linear(a, b, bias; trans_a: bool = 0, trans_b: bool = 0)", kMultiplies, lower_linear};
const Operator kAddmmOp{"addmm(a, b, c; alpha: float = 1, beta: float = 1)", kMultiplies,
                        lower_added_product<require_matrices>};
const Operator kBaddbmmOp{"baddbmm(a, b, c; alpha: float = 1, beta: float = 1)", kMultiplies,
                          lower_added_product<require_batches>};

const Operator kMatrixDotOp{"matrix_dot(a, b)", [](Lowering& op) {
  require_shape(
      op[0].rank() == 2 && (may_match(op[1].shape(), {op[0].size(0), 1}) || may_match(op[1].shape(), {op[0].size(0)})),
      "cannot scale the rows of {} by {}. Give a matrix, and a column with one factor a row", op[0], op[1]);
  return op[0] * reshape(op[1], {op[0].shape()[0], 1});
}};

const Operator kCsrmvOp{"csrmv(sparse, vector; trans_a: bool = 0)", kSparseFirst, [](Lowering& op) {
  require_shape(op[1].rank() == 1, "cannot multiply {} by {}, which is no vector", op[0], op[1]);
  const Value product = csr_matmul(op[0], reshape(op[1], {op[1].shape()[0], 1}), op.flag("trans_a"));
  return reshape(product, {product.shape()[0]});
}};

const Operator kCsrmmOp{"csrmm(sparse, matrix; trans_a: bool = 0, trans_b: bool = 0)", kSparseFirst, [](Lowering& op) {
  require_shape(op[1].rank() == 2, "cannot multiply {} by {}, which is no matrix", op[0], op[1]);
  return csr_matmul(op[0], swapped_if(op.flag("trans_b"), op[1]), op.flag("trans_a"));
}};

const Operator kDequantizeOp{
    "dequantize(packed, scales; rows: int > 0 <= 1e12, columns: int > 0 <= 1e12, round_inputs: bool = 1)",
    kExactNoGradient, [](Lowering& op) {
  return dequantize(op[0], op[1], op.integer("rows"), op.integer("columns"),
                    op.flag("round_inputs") ? PackedInputs::Rounded : PackedInputs::Exact);
}};

}  // namespace

Node matmul_op(const Node& a, const Node& b, bool trans_a, bool trans_b, const Site& site) {
  return apply(kMatmulOp, {a, b}, {{"trans_a", trans_a}, {"trans_b", trans_b}}, site);
}

Node batch_matmul_op(const Node& a, const Node& b, bool trans_a, bool trans_b, const Site& site) {
  return apply(kBatchMatmulOp, {a, b}, {{"trans_a", trans_a}, {"trans_b", trans_b}}, site);
}

Node linear_op(const Node& a, const Node& b, const Node& bias, bool trans_a, bool trans_b, const Site& site) {
  return apply(kLinearOp, {a, b, bias}, {{"trans_a", trans_a}, {"trans_b", trans_b}}, site);
}

Node addmm_op(const Node& a, const Node& b, const Node& c, double alpha, double beta, const Site& site) {
  return apply(kAddmmOp, {a, b, c}, {{"alpha", alpha}, {"beta", beta}}, site);
}

Node baddbmm_op(const Node& a, const Node& b, const Node& c, double alpha, double beta, const Site& site) {
  return apply(kBaddbmmOp, {a, b, c}, {{"alpha", alpha}, {"beta", beta}}, site);
}

Node tensordot_op(const Node& a, const Node& b, const Shape& axes_a, const Shape& axes_b, const Site& site) {
  return apply(kTensordotOp, {a, b}, {{"axes_a", axes_a}, {"axes_b", axes_b}}, site);
}

Node tensordot_op(const Node& a, const Node& b, int64_t count, const Site& site) {
  require_argument(count >= 0 && count <= kMaxRank, kTensordotOp, site, "cannot contract {} axes", count);
  const Shape first = axes_in_order(static_cast<int>(count));
  Shape last = first;
  for (int64_t& axis : last) axis -= count;
  return tensordot_op(a, b, last, first, site);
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
