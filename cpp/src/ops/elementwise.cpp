#include "hetu/ops/elementwise.h"

#include <cmath>
#include <numbers>

#include "ops/operands.h"
#include "primitives/loss.h"
#include "primitives/primitives.h"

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
Value divide_floats(Elementwise function, Value a, Value b) {
  const Value remainder = elementwise(Elementwise::Fmod, {a, b});
  if (function == Elementwise::Fmod) return remainder;
  const Value zero = fill_like(remainder, 0);
  const Value rounded_up = select(less(b, zero), less(zero, remainder), less(remainder, zero));
  if (function == Elementwise::Mod) return select(rounded_up, remainder + b, remainder);
  const Value quotient = round((a - remainder) / b);
  return stop_gradient(select(b, function == Elementwise::Div ? quotient : quotient - rounded_up, a / b));
}

/// `Function` is that of integers.
template <Elementwise Function>
Value lower_division(Lowering& op) {
  const DType dtype = promoted(op[0].dtype(), op.inputs().back().dtype());
  if (!is_floating(dtype) && (!op.has("constant") || op.scalar("constant").integer)) {
    Values integers = op.inputs();
    for (Value& input : integers) input = promote(input, DType::Int64);
    return elementwise(Function, binary_operands(op, integers));
  }
  const Values operands = floating_operands(op);
  return cast(divide_floats(Function, operands[0], operands[1]), is_floating(dtype) ? dtype : DType::Float32);
}

// An exponent that may be negative makes a float of an integer, unless a front end asks for its wrapped power.
Value lower_power(Lowering& op) {
  const bool has_exponent = op.has("constant") && !op.flag("constant_first");
  if (has_exponent && op.number("constant") == 2) return op[0] * op[0];
  Values inputs = op.inputs();
  const bool stays_whole = op.flag("wraps") || (has_exponent && op.number("constant") >= 0);
  if (!stays_whole) std::ranges::transform(inputs, inputs.begin(), for_arithmetic);
  if (has_exponent && std::fabs(op.number("constant")) == 0.5)
    return op.number("constant") > 0 ? sqrt(inputs[0]) : rsqrt(inputs[0]);
  return elementwise(Elementwise::Pow, binary_operands(op, inputs));
}

template <Elementwise Function>
Value lower_rounding(Lowering& op) {
  return is_floating(op[0].dtype()) ? lower_unary<Function>(op) : op[0];
}

/// `x` where it is `inside`, which includes a tie, and the `bound` where it is `outside`. A NaN is neither.
Value bounded(Value x, Value bound, Value inside, Value outside, Value extreme) {
  const Value rest = stop_gradient(extreme);
  return select(inside, x, constant_of(bound) ? rest : select(outside, bound, rest));
}

Value at_least(Value x, Value low) { return bounded(x, low, less_equal(low, x), less(x, low), maximum(x, low)); }
Value at_most(Value x, Value high) { return bounded(x, high, less_equal(x, high), less(high, x), minimum(x, high)); }

// The bounds that are nodes follow x among the inputs.
Value lower_clamp(Lowering& op) {
  Value x = op[0];
  if (op.flag("low_is_node")) x = at_least(x, op[1]);
  else if (op.has("low") && op.number("low") > -HUGE_VAL) x = at_least(x, fill_like(x, op.scalar("low")));
  if (op.flag("high_is_node")) x = at_most(x, op.inputs().back());
  else if (op.has("high") && op.number("high") < HUGE_VAL) x = at_most(x, fill_like(x, op.scalar("high")));
  return x;
}

void check_clamp(const Attributes& attributes, size_t operands) {
  require_operands(operands, 1 + attributes.integer("low_is_node") + attributes.integer("high_is_node"));
  require_value(operands > 1 || attributes.has("low") || attributes.has("high"),
                "there is no bound. Give a lower one, an upper one, or both");
  const double least = attributes.has("low") ? attributes.number("low") : -HUGE_VAL;
  const double most = attributes.has("high") ? attributes.number("high") : HUGE_VAL;
  require_value(least <= most, "no number lies from {} to {}", least, most);
}

// Bools and uint64 ids are only moved.
Value lower_where(Lowering& op) {
  const Value a = op.outputs_of(1).front();
  const Value b = op.outputs_of(2).front();
  const bool moves = a.dtype() == b.dtype() && (a.dtype() == DType::Bool || a.dtype() == DType::UInt64);
  return moves ? pick(op[0], a, b) : pick(op[0], op[1], op[2]);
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

constexpr OperatorTraits kKeepsBools{.integers = true, .keeps_bools = true, .check = check_binary};
constexpr OperatorTraits kDivision{.exact = kAllInputs, .integers = true, .check = check_binary};

const Operator kAddOp{binary("add", true), kBinary, lower_binary<Elementwise::Add>};
const Operator kSubOp{binary("sub", true), kBinary, lower_binary<Elementwise::Sub>};
const Operator kMulOp{binary("mul", true), kKeepsBools, lower_binary<Elementwise::Mul>};
const Operator kDivOp{binary("div"), {.check = check_binary}, lower_binary<Elementwise::Div>};
const Operator kPowOp{
    binary("pow", true), {.integers = true, .precision = PrecisionClass::Full, .check = check_binary}, lower_power};
const Operator kFloorDivOp{binary("floor_div", true), kDivision, lower_division<Elementwise::FloorDiv>};
const Operator kModOp{binary("mod", true), kDivision, lower_division<Elementwise::Mod>};
const Operator kTruncDivOp{binary("trunc_div", true), kDivision, lower_division<Elementwise::Div>};
const Operator kFmodOp{binary("fmod", true), kDivision, lower_division<Elementwise::Fmod>};
const Operator kMaximumOp{binary("maximum"), kKeepsBools, lower_binary<Elementwise::Maximum>};
const Operator kMinimumOp{binary("minimum"), kKeepsBools, lower_binary<Elementwise::Minimum>};

const Operator kClampOp{
    "clamp(x, bounds...; low: number = none, high: number = none, low_is_node: bool = 0, high_is_node: bool = 0)",
    {.integers = true, .check = check_clamp},
    lower_clamp};

const Operator kSumOp{"sum(first, others...)", {.integers = true, .precision = PrecisionClass::Full}, [](Lowering& op) {
  Value sum = op[0];
  for (const Value term : std::span(op.inputs()).subspan(1)) sum = sum + term;
  return sum;
}};

const Operator kOppositeOp{"opposite(x; wraps: bool = 0)", kIntegers, lower_unary<Elementwise::Neg>};
const Operator kSqrtOp{"sqrt(x)", lower_unary<Elementwise::Sqrt>};
const Operator kRsqrtOp{"rsqrt(x)", lower_unary<Elementwise::Rsqrt>};
const Operator kSigmoidOp{"sigmoid(x)", lower_unary<Elementwise::Sigmoid>};
const Operator kTanhOp{"tanh(x)", lower_unary<Elementwise::Tanh>};
const Operator kReluOp{"relu(x)", kIntegers, lower_unary<Elementwise::Relu>};
const Operator kAbsOp{"abs(x; wraps: bool = 0)", kIntegers, lower_unary<Elementwise::Abs>};
const Operator kExpOp{"exp(x)", kNeedsRange, lower_unary<Elementwise::Exp>};
const Operator kSinOp{"sin(x)", lower_unary<Elementwise::Sin>};
const Operator kCosOp{"cos(x)", lower_unary<Elementwise::Cos>};
const Operator kErfOp{"erf(x)", lower_unary<Elementwise::Erf>};
const Operator kFloorOp{"floor(x)", kIntegers, lower_rounding<Elementwise::Floor>};
const Operator kRoundOp{"round(x)", kIntegers, lower_rounding<Elementwise::Round>};
const Operator kSquareOp{
    "square(x)", {.integers = true, .precision = PrecisionClass::Full}, [](Lowering& op) { return op[0] * op[0]; }};
const Operator kReciprocalOp{"reciprocal(x)", [](Lowering& op) { return fill_like(op[0], 1) / op[0]; }};
const Operator kLogOp{"log(x; eps: float >= 0 = 0)", kNeedsRange, [](Lowering& op) {
  if (op.number("eps") > 0) return log(at_least(op[0], fill_like(op[0], op.number("eps"))));
  return stable_log(op[0], MaskedRows::MinusInfinity, [](Value x) { return log(x); });
}};

const Operator kSignOp{"sign(x)", {.no_gradient = only(0), .integers = true}, [](Lowering& op) {
  const Value zero = fill_like(op[0], 0);
  const Value sign = less(zero, op[0]) - less(op[0], zero);
  return select(sign, sign, op[0]);
}};

const Operator kSiluOp{"silu(x)", [](Lowering& op) { return silu(op[0]); }};
const Operator kGeluOp{"gelu(x; approximate: bool = 0)",
                       [](Lowering& op) { return gelu(op[0], op.flag("approximate")); }};
const Operator kFastGeluOp{"fast_gelu(x)", [](Lowering& op) { return fast_gelu(op[0]); }};

const Operator kGeluGradientOp{"gelu_gradient(x, gradient; approximate: bool = 0)", [](Lowering& op) {
  return vector_jacobian_product(op[0], op[1], [&](Value x) { return gelu(x, op.flag("approximate")); });
}};

const Operator kFastGeluGradientOp{"fast_gelu_gradient(x, gradient)",
                                   [](Lowering& op) { return vector_jacobian_product(op[0], op[1], fast_gelu); }};

const Operator kReluGradientOp{"relu_gradient(x, gradient)",
                               [](Lowering& op) { return vector_jacobian_product(op[0], op[1], relu); }};

const Operator kLeakyReluOp{"leaky_relu(x; alpha: float)",
                            [](Lowering& op) { return leaky_relu(op[0], op.number("alpha")); }};

const Operator kLeakyReluGradientOp{"leaky_relu_gradient(x, gradient; alpha: float)", [](Lowering& op) {
  return vector_jacobian_product(op[0], op[1], [&](Value x) { return leaky_relu(x, op.number("alpha")); });
}};

const Operator kOnesLikeOp{"oneslike(x)",
                           {.no_gradient = only(0), .integers = true, .keeps_bools = true},
                           [](Lowering& op) { return fill_like(op[0], 1); }};
const Operator kZerosLikeOp{
    "zeroslike(x)", {.integers = true, .keeps_bools = true}, [](Lowering& op) { return fill_like(op[0], 0); }};

const Operator kWhereOp{
    "where(condition, a, b)", {.exact = only(0), .no_gradient = only(0), .integers = true}, lower_where};

const Operator kCastLikeOp{"cast_like(x, like)", kExactNoSecondGradient,
                           [](Lowering& op) { return cast(op[0], op[1].dtype()); }};

const Operator kCastOp{"cast(x; dtype: dtype)", {.exact = kAllInputs}, [](Lowering& op) {
  return cast(op[0], op.choice<DType>("dtype"));
}};

const Operator kStopGradientOp{
    "stop_gradient(x)", {.exact = kAllInputs, .no_gradient = kAllInputs}, [](Lowering& op) { return op[0]; }};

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

Node sum_op(const std::vector<Node>& terms, const Site& site) { return apply(kSumOp, terms, {}, site); }

Node clamp_op(const Node& x, const std::optional<Operand>& low, const std::optional<Operand>& high, const Site& site) {
  std::vector inputs{x};
  Attributes attributes{{"low_is_node", low && !low->number}, {"high_is_node", high && !high->number}};
  for (const auto& [name, bound] : {std::pair("low", low), std::pair("high", high)}) {
    if (bound && bound->number) attributes.add({name, *bound->number});
    else if (bound) inputs.push_back(bound->node);
  }
  return apply(kClampOp, std::move(inputs), attributes, site);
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

Node log_op(const Node& x, double eps, const Site& site) { return apply(kLogOp, {x}, {{"eps", eps}}, site); }

Node cast_op(const Node& x, DType dtype, const Site& site) { return apply(kCastOp, {x}, {{"dtype", dtype}}, site); }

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
