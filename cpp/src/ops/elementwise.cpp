#include "hetu/ops/elementwise.h"

#include <array>

#include "ops/primitives.h"

namespace hetu {
namespace {

struct Operands {
  explicit Operands(const Backward& op)
      : a(op[0]), b(op.inputs.size() > 1 ? op[1] : Value{}), z(op.output), g(op.gradient) {}

  Value a, b, z, g;
};

#define HETU_PRIMITIVE(name, arity, formula, ...)                       \
  Primitive{#name, PrimitiveKind::Elementwise, [](const Backward& op) { \
    [[maybe_unused]] const auto [a, b, z, g] = Operands(op);            \
    return Values{__VA_ARGS__};                                         \
  }},
const std::array kPrimitives{HETU_ELEMENTWISE_TABLE(HETU_PRIMITIVE)};
#undef HETU_PRIMITIVE

template <Elementwise Function>
Value lower_unary(Lowering& op) {
  return elementwise(Function, {op[0]});
}

template <Elementwise Function>
Value lower_binary(Lowering& op) {
  if (op.inputs().size() == 2) return elementwise(Function, op.inputs());
  const Value constant = fill_like(op[0], op.number("constant"));
  return elementwise(Function, op.flag("constant_first") ? Values{constant, op[0]} : Values{op[0], constant});
}

Node apply_binary(const Operator& op, const Operand& a, const Operand& b, const Site& site) {
  if (a.number) return apply(op, {b.node}, {{"constant", *a.number}, {"constant_first", true}}, site);
  if (b.number) return apply(op, {a.node}, {{"constant", *b.number}, {"constant_first", false}}, site);
  return apply(op, {a.node, b.node}, {}, site);
}

Value relu(Value x) { return elementwise(Elementwise::Relu, {x}); }
Value leaky_relu(Value x, double alpha) { return select(less(x, fill_like(x, 0)), x * alpha, x); }

const Operator kAddOp{"add", lower_binary<Elementwise::Add>};
const Operator kSubOp{"sub", lower_binary<Elementwise::Sub>};
const Operator kMulOp{"mul", lower_binary<Elementwise::Mul>};
const Operator kDivOp{"div", lower_binary<Elementwise::Div>};
const Operator kPowOp{"pow", [](Lowering& op) {
  const bool squares = op.inputs().size() == 1 && !op.flag("constant_first") && op.number("constant") == 2;
  return squares ? op[0] * op[0] : lower_binary<Elementwise::Pow>(op);
}};

const Operator kOppositeOp{"opposite", lower_unary<Elementwise::Neg>};
const Operator kSqrtOp{"sqrt", lower_unary<Elementwise::Sqrt>};
const Operator kRsqrtOp{"rsqrt", lower_unary<Elementwise::Rsqrt>};
const Operator kSigmoidOp{"sigmoid", lower_unary<Elementwise::Sigmoid>};
const Operator kTanhOp{"tanh", lower_unary<Elementwise::Tanh>};
const Operator kReluOp{"relu", lower_unary<Elementwise::Relu>};

const Operator kReluGradientOp{"relu_gradient",
                               [](Lowering& op) { return vector_jacobian_product(op[0], op[1], relu); }};

const Operator kLeakyReluOp{"leaky_relu", [](Lowering& op) { return leaky_relu(op[0], op.number("alpha")); }};

const Operator kLeakyReluGradientOp{"leaky_relu_gradient", [](Lowering& op) {
  return vector_jacobian_product(op[0], op[1], [&](Value x) { return leaky_relu(x, op.number("alpha")); });
}};

const Operator kOnesLikeOp{"oneslike", {.no_gradient = only(0)}, [](Lowering& op) { return fill_like(op[0], 1); }};
const Operator kZerosLikeOp{"zeroslike", [](Lowering& op) { return fill_like(op[0], 0); }};

const Operator kWhereOp{"where", {.exact = only(0), .no_gradient = only(0)}, [](Lowering& op) {
  // By way of bool, or a tiny float64 would round to false.
  const Value condition = op[0].dtype() == op[1].dtype() ? op[0] : cast(cast(op[0], DType::Bool), op[1].dtype());
  return select(condition, op[1], op[2]);
}};

}  // namespace

const Primitive& primitive_of(Elementwise function) { return kPrimitives[static_cast<size_t>(function)]; }
Elementwise function_of(const Primitive& primitive) {
  return static_cast<Elementwise>(&primitive - kPrimitives.data());
}

Value elementwise(Elementwise function, Values operands) {
  Shape shape = operands.front().shape();
  for (const Value operand : operands) shape = broadcast_shapes(shape, operand.shape());
  for (Value& operand : operands) operand = broadcast(operand, shape);
  return emit(primitive_of(function), std::move(operands), shape);
}

Node add_op(const Operand& a, const Operand& b, const Site& site) { return apply_binary(kAddOp, a, b, site); }
Node minus_op(const Operand& a, const Operand& b, const Site& site) { return apply_binary(kSubOp, a, b, site); }
Node mul_op(const Operand& a, const Operand& b, const Site& site) { return apply_binary(kMulOp, a, b, site); }
Node div_op(const Operand& a, const Operand& b, const Site& site) { return apply_binary(kDivOp, a, b, site); }

Node pow_elementwise_op(const Operand& a, const Operand& b, const Site& site) {
  return apply_binary(kPowOp, a, b, site);
}

Node opposite_op(const Node& x, const Site& site) { return apply(kOppositeOp, {x}, {}, site); }
Node sqrt_op(const Node& x, const Site& site) { return apply(kSqrtOp, {x}, {}, site); }
Node rsqrt_op(const Node& x, const Site& site) { return apply(kRsqrtOp, {x}, {}, site); }
Node sigmoid_op(const Node& x, const Site& site) { return apply(kSigmoidOp, {x}, {}, site); }
Node tanh_op(const Node& x, const Site& site) { return apply(kTanhOp, {x}, {}, site); }
Node relu_op(const Node& x, const Site& site) { return apply(kReluOp, {x}, {}, site); }
Node oneslike_op(const Node& x, const Site& site) { return apply(kOnesLikeOp, {x}, {}, site); }
Node zeroslike_op(const Node& x, const Site& site) { return apply(kZerosLikeOp, {x}, {}, site); }

Node relu_gradient_op(const Node& x, const Node& gradient, const Site& site) {
  return apply(kReluGradientOp, {x, gradient}, {}, site);
}

Node leaky_relu_op(const Node& x, double alpha, const Site& site) {
  return apply(kLeakyReluOp, {x}, {{"alpha", alpha}}, site);
}

Node leaky_relu_gradient_op(const Node& x, const Node& gradient, double alpha, const Site& site) {
  return apply(kLeakyReluGradientOp, {x, gradient}, {{"alpha", alpha}}, site);
}

Node where_op(const Node& condition, const Node& a, const Node& b, const Site& site) {
  return apply(kWhereOp, {condition, a, b}, {}, site);
}

}  // namespace hetu
