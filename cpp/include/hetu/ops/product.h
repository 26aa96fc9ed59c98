// Matrix products. A transpose flag swaps the last two axes of its operand.
#pragma once

#include "hetu/graph/node.h"

namespace hetu {

Node matmul_op(const Node& a, const Node& b, bool trans_a = false, bool trans_b = false, const Site& site = {});

/// The axes before the last two must be equal.
Node batch_matmul_op(const Node& a, const Node& b, bool trans_a = false, bool trans_b = false, const Site& site = {});

/// a b + bias, for a matrix `b`. `a` may have any axes before its last.
Node linear_op(const Node& a, const Node& b, const Node& bias, bool trans_a = false, bool trans_b = false,
               const Site& site = {});

/// beta a + alpha b c, for matrices and for batches of them. `a` broadcasts.
Node addmm_op(const Node& a, const Node& b, const Node& c, double alpha = 1, double beta = 1, const Site& site = {});
Node baddbmm_op(const Node& a, const Node& b, const Node& c, double alpha = 1, double beta = 1, const Site& site = {});

/// Contracts pairs of axes, or the last `count` of `a` with the first of `b`. The other axes of `a` come first.
Node tensordot_op(const Node& a, const Node& b, const Shape& axes_a, const Shape& axes_b, const Site& site = {});
Node tensordot_op(const Node& a, const Node& b, int64_t count, const Site& site = {});

/// NumPy's `@`: it takes vectors too, and broadcasts the leading axes.
Node dot_op(const Node& a, const Node& b, const Site& site = {});

/// Scales row `i` of the matrix `a` by `b[i]`.
Node matrix_dot_op(const Node& a, const Node& b, const Site& site = {});

/// `sparse` is a placeholder that is fed a CsrMatrix, and gets no gradient.
Node csrmv_op(const Node& sparse, const Node& vector, bool trans = false, const Site& site = {});
Node csrmm_op(const Node& sparse, const Node& matrix, bool trans_a = false, bool trans_b = false,
              const Site& site = {});

/// NumPy's einsum, which takes the operands from left to right.
Node einsum_op(std::string equation, const std::vector<Node>& operands, const Site& site = {});

}  // namespace hetu
