// Operators that treat each element alike. Operands broadcast as NumPy's do. docs/guide.md has the rules for dtypes.
#pragma once

#include "hetu/core/scalar.h"
#include "hetu/graph/node.h"

namespace hetu {

/// A node or a number, and the line that used it.
struct Operand {
  Operand(Node node, std::source_location where = std::source_location::current())
      : node(std::move(node)), site(where) {}
  template <std::convertible_to<Scalar> Number>
  Operand(Number number, std::source_location where = std::source_location::current()) : number(number), site(where) {}

  Node node;
  std::optional<Scalar> number;
  Site site;
};

Node add_op(const Operand& a, const Operand& b, const Site& site = {});
Node minus_op(const Operand& a, const Operand& b, const Site& site = {});
Node mul_op(const Operand& a, const Operand& b, const Site& site = {});
Node div_op(const Operand& a, const Operand& b, const Site& site = {});
Node pow_elementwise_op(const Operand& a, const Operand& b, const Site& site = {});

/// As NumPy's: the quotient is rounded down, and the remainder has the sign of `b`.
Node floor_div_op(const Operand& a, const Operand& b, const Site& site = {});
Node mod_op(const Operand& a, const Operand& b, const Site& site = {});

/// NaN wins. In a tie each gets half of the gradient.
Node max_op(const Operand& a, const Operand& b, const Site& site = {});
Node min_op(const Operand& a, const Operand& b, const Site& site = {});

/// One bound may be absent. On a bound, `x` gets the gradient.
Node clamp_op(const Node& x, const std::optional<Operand>& low, const std::optional<Operand>& high,
              const Site& site = {});

Node sum_op(const std::vector<Node>& terms, const Site& site = {});

Node opposite_op(const Node& x, const Site& site = {});
Node sqrt_op(const Node& x, const Site& site = {});
Node rsqrt_op(const Node& x, const Site& site = {});
Node sigmoid_op(const Node& x, const Site& site = {});
Node tanh_op(const Node& x, const Site& site = {});
Node relu_op(const Node& x, const Site& site = {});
Node relu_gradient_op(const Node& x, const Node& gradient, const Site& site = {});
Node leaky_relu_op(const Node& x, double alpha, const Site& site = {});
Node leaky_relu_gradient_op(const Node& x, const Node& gradient, double alpha, const Site& site = {});
Node oneslike_op(const Node& x, const Site& site = {});
Node zeroslike_op(const Node& x, const Site& site = {});
Node abs_op(const Node& x, const Site& site = {});
Node sign_op(const Node& x, const Site& site = {});
Node exp_op(const Node& x, const Site& site = {});
Node sin_op(const Node& x, const Site& site = {});
Node cos_op(const Node& x, const Site& site = {});
Node erf_op(const Node& x, const Site& site = {});
Node floor_op(const Node& x, const Site& site = {});
Node round_op(const Node& x, const Site& site = {});
Node square_op(const Node& x, const Site& site = {});
Node reciprocal_op(const Node& x, const Site& site = {});
Node silu_op(const Node& x, const Site& site = {});
Node stop_gradient_op(const Node& x, const Site& site = {});

/// The logarithm, or with an `eps` above 0, ln max(x, eps). That of a softmax, a sigmoid or 1 minus a sigmoid is
/// computed from the logits.
Node log_op(const Node& x, double eps = 0, const Site& site = {});

/// x times the normal distribution function, or with `approximate`, times that function's tanh form.
Node gelu_op(const Node& x, bool approximate = false, const Site& site = {});
Node gelu_gradient_op(const Node& x, const Node& gradient, bool approximate = false, const Site& site = {});

/// x * sigmoid(1.702 x).
Node fast_gelu_op(const Node& x, const Site& site = {});
Node fast_gelu_gradient_op(const Node& x, const Node& gradient, const Site& site = {});

/// On their way to integers, floats truncate and saturate.
Node cast_op(const Node& x, DType dtype, const Site& site = {});

/// `a` where `condition` is not zero, else `b`.
Node where_op(const Node& condition, const Node& a, const Node& b, const Site& site = {});

inline Node addbyconst_op(const Node& x, const Scalar& constant, const Site& site = {}) {
  return add_op(x, constant, site);
}
inline Node mul_byconst_op(const Node& x, const Scalar& constant, const Site& site = {}) {
  return mul_op(x, constant, site);
}
inline Node div_const_op(const Scalar& constant, const Node& x, const Site& site = {}) {
  return div_op(constant, x, site);
}
inline Node minus_byconst_op(const Node& x, const Scalar& constant, const Site& site = {}) {
  return minus_op(constant, x, site);
}
inline Node pow_op(const Node& x, const Scalar& exponent, const Site& site = {}) {
  return pow_elementwise_op(x, exponent, site);
}
inline Node power_op(const Node& x, const Scalar& exponent, const Site& site = {}) { return pow_op(x, exponent, site); }
inline Node const_pow_op(const Node& x, const Scalar& base, const Site& site = {}) {
  return pow_elementwise_op(base, x, site);
}

inline Node operator+(const Operand& a, const Operand& b) { return add_op(a, b, a.site); }
inline Node operator-(const Operand& a, const Operand& b) { return minus_op(a, b, a.site); }
inline Node operator*(const Operand& a, const Operand& b) { return mul_op(a, b, a.site); }
inline Node operator/(const Operand& a, const Operand& b) { return div_op(a, b, a.site); }
inline Node operator%(const Operand& a, const Operand& b) { return mod_op(a, b, a.site); }
inline Node operator-(const Operand& x) { return opposite_op(x.node, x.site); }

}  // namespace hetu
