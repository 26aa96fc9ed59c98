// Operators that treat each element alike. Operands broadcast as NumPy's do.
#pragma once

#include "hetu/graph/node.h"

namespace hetu {

/// A node or a number, and the line that used it.
struct Operand {
  Operand(Node node, std::source_location where = std::source_location::current())
      : node(std::move(node)), site(where) {}
  Operand(double number, std::source_location where = std::source_location::current()) : number(number), site(where) {}

  Node node;
  std::optional<double> number;
  Site site;
};

Node add_op(const Operand& a, const Operand& b, const Site& site = {});
Node minus_op(const Operand& a, const Operand& b, const Site& site = {});
Node mul_op(const Operand& a, const Operand& b, const Site& site = {});
Node div_op(const Operand& a, const Operand& b, const Site& site = {});
Node pow_elementwise_op(const Operand& a, const Operand& b, const Site& site = {});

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

/// `a` where `condition` is not zero, else `b`.
Node where_op(const Node& condition, const Node& a, const Node& b, const Site& site = {});

inline Node addbyconst_op(const Node& x, double constant, const Site& site = {}) { return add_op(x, constant, site); }
inline Node mul_byconst_op(const Node& x, double constant, const Site& site = {}) { return mul_op(x, constant, site); }
inline Node div_const_op(double constant, const Node& x, const Site& site = {}) { return div_op(constant, x, site); }

inline Node operator+(const Operand& a, const Operand& b) { return add_op(a, b, a.site); }
inline Node operator-(const Operand& a, const Operand& b) { return minus_op(a, b, a.site); }
inline Node operator*(const Operand& a, const Operand& b) { return mul_op(a, b, a.site); }
inline Node operator/(const Operand& a, const Operand& b) { return div_op(a, b, a.site); }
inline Node operator-(const Operand& x) { return opposite_op(x.node, x.site); }

}  // namespace hetu
