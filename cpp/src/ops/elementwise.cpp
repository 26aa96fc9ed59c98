#include "hetu/ops/elementwise.h"

#include <array>
#include <cmath>
#include <numbers>

#include "ops/operands.h"
#include "primitives/integer.h"

namespace hetu {
namespace {

template <Elementwise Function>
Value lower_unary(Lowering& op) {
  return elementwise(Function, {op[0]});
}

template <Elementwise Function>
Value lower_binary(Lowering& op) {
  return elementwise(Function, binary_operands(op, op.inputs()));
}

/// From the exact remainder, as NumPy does it: floor(a / b) would be wrong where the division rounds up to an integer.
Value floored_division(IntegerFunction function, Value a, Value b) {
  const Value remainder = elementwise(Elementwise::Fmod, {a, b});
  const Value zero = fill_like(remainder, 0);
  const Value rounded_up = select(less(b, zero), less(zero, remainder), less(remainder, zero));
  if (function == IntegerFunction::Modulo) return select(rounded_up, remainder + b, remainder);
  return stop_gradient(select(b, round((a - remainder) / b) - rounded_up, a / b));
}

template <IntegerFunction Function>
Value lower_division(Lowering& op) {
  if (const Values integers = integer_operands(op); !integers.empty()) {
    const bool narrow = op.inputs().front().dtype() == DType::Int32 && op.inputs().back().dtype() == DType::Int32 &&
                        (op.inputs().size() == 2 || std::fabs(op.number("constant")) <= INT32_MAX);
    return cast(integer_arithmetic(Function, integers[0], integers[1]), narrow ? DType::Int32 : DType::Int64);
  }
  const Values operands = floating_operands(op, DType::Float64);
  return cast(floored_division(Function, operands[0], operands[1]), floating_dtype(op.inputs()));
}

// Unlike `maximum` and `minimum`, these give x the gradient of a tie.
Value at_least(Value x, Value low) { return select(less_equal(low, x), x, maximum(x, low)); }
Value at_most(Value x, Value high) { return select(less_equal(x, high), x, minimum(x, high)); }

// The bounds that are nodes follow x among the inputs. The others are attributes, and infinite if absent.
Value lower_clamp(Lowering& op) {
  Value x = op[0];
  if (op.flag("low_is_node")) x = at_least(x, op[1]);
  else if (op.number("low") > -HUGE_VAL) x = at_least(x, fill_like(x, op.number("low")));
  if (op.flag("high_is_node")) x = at_most(x, op.inputs().back());
  else if (op.number("high") < HUGE_VAL) x = at_most(x, fill_like(x, op.number("high")));
  return x;
}

Value silu(Value x) { return x * sigmoid(x); }
Value fast_gelu(Value x) { return x * sigmoid(x * 1.702); }

Value gelu(Value x, bool approximate) {
  using std::numbers::sqrt2;
  if (!approximate) return x * (erf(x * (1 / sqrt2)) * 0.5 + 0.5);
  // (1 + tanh u) / 2 is sigmoid(2u), which does not cancel in the negative tail.
  constexpr double kSlope = 2 * sqrt2 * std::numbers::inv_sqrtpi;
  return x * sigmoid(x * (x * x * (kSlope * 0.044715) + kSlope));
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
const Operator kFloorDivOp{"floor_div", {.exact = kAllInputs}, lower_division<IntegerFunction::FloorDivide>};
const Operator kModOp{"mod", {.exact = kAllInputs}, lower_division<IntegerFunction::Modulo>};
const Operator kMaximumOp{"maximum", lower_binary<Elementwise::Maximum>};
const Operator kMinimumOp{"minimum", lower_binary<Elementwise::Minimum>};
const Operator kClampOp{"clamp", lower_clamp};

const Operator kSumOp{"sum", [](Lowering& op) {
  Value sum = op[0];
  for (const Value term : std::span(op.inputs()).subspan(1)) sum = sum + term;
  return sum;
}};

const Operator kOppositeOp{"opposite", lower_unary<Elementwise::Neg>};
const Operator kSqrtOp{"sqrt", lower_unary<Elementwise::Sqrt>};
const Operator kRsqrtOp{"rsqrt", lower_unary<Elementwise::Rsqrt>};
const Operator kSigmoidOp{"sigmoid", lower_unary<Elementwise::Sigmoid>};
const Operator kTanhOp{"tanh", lower_unary<Elementwise::Tanh>};
const Operator kReluOp{"relu", lower_unary<Elementwise::Relu>};
const Operator kAbsOp{"abs", lower_unary<Elementwise::Abs>};
const Operator kExpOp{"exp", lower_unary<Elementwise::Exp>};
const Operator kSinOp{"sin", lower_unary<Elementwise::Sin>};
const Operator kCosOp{"cos", lower_unary<Elementwise::Cos>};
const Operator kErfOp{"erf", lower_unary<Elementwise::Erf>};
const Operator kFloorOp{"floor", lower_unary<Elementwise::Floor>};
const Operator kRoundOp{"round", lower_unary<Elementwise::Round>};
const Operator kSquareOp{"square", [](Lowering& op) { return op[0] * op[0]; }};
const Operator kReciprocalOp{"reciprocal", [](Lowering& op) { return fill_like(op[0], 1) / op[0]; }};
const Operator kLogOp{"log", [](Lowering& op) { return log(at_least(op[0], fill_like(op[0], op.number("eps")))); }};

const Operator kSignOp{"sign", {.no_gradient = only(0)}, [](Lowering& op) {
  const Value zero = fill_like(op[0], 0);
  return select(less(zero, abs(op[0])), less(zero, op[0]) - less(op[0], zero), op[0]);
}};

const Operator kSiluOp{"silu", [](Lowering& op) { return silu(op[0]); }};
const Operator kGeluOp{"gelu", [](Lowering& op) { return gelu(op[0], op.flag("approximate")); }};
const Operator kFastGeluOp{"fast_gelu", [](Lowering& op) { return fast_gelu(op[0]); }};

const Operator kGeluGradientOp{"gelu_gradient", [](Lowering& op) {
  return vector_jacobian_product(op[0], op[1], [&](Value x) { return gelu(x, op.flag("approximate")); });
}};

const Operator kFastGeluGradientOp{"fast_gelu_gradient",
                                   [](Lowering& op) { return vector_jacobian_product(op[0], op[1], fast_gelu); }};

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

const Operator kCastOp{
    "cast", {.exact = kAllInputs}, [](Lowering& op) { return cast(op[0], static_cast<DType>(op.integer("dtype"))); }};

const Operator kStopGradientOp{
    "stop_gradient", {.exact = kAllInputs, .no_gradient = kAllInputs}, [](Lowering& op) { return op[0]; }};

}  // namespace

Node add_op(const Operand& a, const Operand& b, const Site& site) { return apply_binary(kAddOp, a, b, site); }
Node minus_op(const Operand& a, const Operand& b, const Site& site) { return apply_binary(kSubOp, a, b, site); }
Node mul_op(const Operand& a, const Operand& b, const Site& site) { return apply_binary(kMulOp, a, b, site); }
Node div_op(const Operand& a, const Operand& b, const Site& site) { return apply_binary(kDivOp, a, b, site); }

Node pow_elementwise_op(const Operand& a, const Operand& b, const Site& site) {
  return apply_binary(kPowOp, a, b, site);
}

Node floor_div_op(const Operand& a, const Operand& b, const Site& site) {
  return apply_binary(kFloorDivOp, a, b, site);
}
Node mod_op(const Operand& a, const Operand& b, const Site& site) { return apply_binary(kModOp, a, b, site); }
Node max_op(const Operand& a, const Operand& b, const Site& site) { return apply_binary(kMaximumOp, a, b, site); }
Node min_op(const Operand& a, const Operand& b, const Site& site) { return apply_binary(kMinimumOp, a, b, site); }

Node sum_op(const std::vector<Node>& terms, const Site& site) {
  require_argument(!terms.empty(), kSumOp, site, "there is nothing to add");
  return apply(kSumOp, terms, {}, site);
}

Node clamp_op(const Node& x, const std::optional<Operand>& low, const std::optional<Operand>& high, const Site& site) {
  require_argument(low || high, kClampOp, site, "there is no bound. Give a lower one, an upper one, or both");
  const double least = low ? low->number.value_or(-HUGE_VAL) : -HUGE_VAL;
  const double most = high ? high->number.value_or(HUGE_VAL) : HUGE_VAL;
  require_argument(least <= most, kClampOp, site, "no number lies from {} to {}", least, most);
  const bool low_is_node = low && !low->number;
  const bool high_is_node = high && !high->number;
  std::vector<Node> inputs{x};
  if (low_is_node) inputs.push_back(low->node);
  if (high_is_node) inputs.push_back(high->node);
  return apply(kClampOp, std::move(inputs),
               {{"low", least}, {"high", most}, {"low_is_node", low_is_node}, {"high_is_node", high_is_node}}, site);
}

Node opposite_op(const Node& x, const Site& site) { return apply(kOppositeOp, {x}, {}, site); }
Node sqrt_op(const Node& x, const Site& site) { return apply(kSqrtOp, {x}, {}, site); }
Node rsqrt_op(const Node& x, const Site& site) { return apply(kRsqrtOp, {x}, {}, site); }
Node sigmoid_op(const Node& x, const Site& site) { return apply(kSigmoidOp, {x}, {}, site); }
Node tanh_op(const Node& x, const Site& site) { return apply(kTanhOp, {x}, {}, site); }
Node relu_op(const Node& x, const Site& site) { return apply(kReluOp, {x}, {}, site); }
Node oneslike_op(const Node& x, const Site& site) { return apply(kOnesLikeOp, {x}, {}, site); }
Node zeroslike_op(const Node& x, const Site& site) { return apply(kZerosLikeOp, {x}, {}, site); }
Node abs_op(const Node& x, const Site& site) { return apply(kAbsOp, {x}, {}, site); }
Node sign_op(const Node& x, const Site& site) { return apply(kSignOp, {x}, {}, site); }
Node exp_op(const Node& x, const Site& site) { return apply(kExpOp, {x}, {}, site); }
Node sin_op(const Node& x, const Site& site) { return apply(kSinOp, {x}, {}, site); }
Node cos_op(const Node& x, const Site& site) { return apply(kCosOp, {x}, {}, site); }
Node erf_op(const Node& x, const Site& site) { return apply(kErfOp, {x}, {}, site); }
Node floor_op(const Node& x, const Site& site) { return apply(kFloorOp, {x}, {}, site); }
Node round_op(const Node& x, const Site& site) { return apply(kRoundOp, {x}, {}, site); }
Node square_op(const Node& x, const Site& site) { return apply(kSquareOp, {x}, {}, site); }
Node reciprocal_op(const Node& x, const Site& site) { return apply(kReciprocalOp, {x}, {}, site); }
Node silu_op(const Node& x, const Site& site) { return apply(kSiluOp, {x}, {}, site); }
Node fast_gelu_op(const Node& x, const Site& site) { return apply(kFastGeluOp, {x}, {}, site); }
Node stop_gradient_op(const Node& x, const Site& site) { return apply(kStopGradientOp, {x}, {}, site); }

Node log_op(const Node& x, double eps, const Site& site) {
  require_argument(eps >= 0, kLogOp, site, "eps is {}, but cannot be negative", eps);
  return apply(kLogOp, {x}, {{"eps", eps}}, site);
}

Node cast_op(const Node& x, DType dtype, const Site& site) {
  return apply(kCastOp, {x}, {{"dtype", static_cast<int>(dtype)}}, site);
}

Node gelu_op(const Node& x, bool approximate, const Site& site) {
  return apply(kGeluOp, {x}, {{"approximate", approximate}}, site);
}

Node gelu_gradient_op(const Node& x, const Node& gradient, bool approximate, const Site& site) {
  return apply(kGeluGradientOp, {x, gradient}, {{"approximate", approximate}}, site);
}

Node fast_gelu_gradient_op(const Node& x, const Node& gradient, const Site& site) {
  return apply(kFastGeluGradientOp, {x, gradient}, {}, site);
}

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
