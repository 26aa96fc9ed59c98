// Exact sums and maxima of int64, from those of float64 where a back end has no kernel for them.
#include "primitives/evaluation.h"
#include "primitives/integer_math.h"
#include "primitives/primitives.h"

namespace hetu {
namespace {

// A float64 holds the sum of 2^32 of these.
constexpr int kLimbBits = 21;

Value shifted(Elementwise direction, Value x, int bits) { return elementwise(direction, {x, fill_like(x, bits)}); }
Value low_bits(Value x, int bits) { return elementwise(Elementwise::And, {x, fill_like(x, (int64_t{1} << bits) - 1)}); }

/// The output's shape, from an attribute that sharding leaves true.
Shape reduced_shape(Value x, const Attributes& attributes) {
  Shape shape = x.shape();
  for (const int64_t axis : attributes.list("axes")) shape[axis] = 1;
  return shape;
}

Values decomposed_sum(const Values& inputs, const Attributes& attributes) {
  const Shape shape = reduced_shape(inputs[0], attributes);
  return {summed_exactly(inputs[0], [&](Value limb) { return sum_to(limb, shape); })};
}

// The largest high half, and then the largest low half among the elements that have it.
Values decomposed_max(const Values& inputs, const Attributes& attributes) {
  const Value x = inputs[0];
  const Shape shape = reduced_shape(x, attributes);
  const auto largest = [&](Value half) { return cast(max_to(cast(half, DType::Float64), shape), DType::Int64); };
  const Value high = shifted(Elementwise::ShiftRight, x, 32);
  const Value top = largest(high);
  const Value low = largest(select(equal(high, top), low_bits(x, 32), fill_like(x, 0)));
  return {elementwise(Elementwise::Or, {shifted(Elementwise::ShiftLeft, top, 32), low})};
}

}  // namespace

Error explain_integer_fault(const Attributes& /*attributes*/, int64_t detail) {
  if ((detail & integer_math::kDivisionByZero) != 0) return {ErrorKind::Value, "an integer was divided by zero"};
  return {ErrorKind::Value, "the result overflows int64. Reduce the operands first, or cast them to float64"};
}

const Primitive kIntegerSum{
    "integer_sum", PrimitiveKind::Kernel,
    no_gradient,   untouched_axes,
    kMemoryBound,  PrecisionClass::Follows,
    kOutOfPlace,   {.decompose = decomposed_sum, .explain_fault = explain_integer_fault, .evaluate = evaluate_sum}};
const Primitive kIntegerMax{
    "integer_max", PrimitiveKind::Kernel,   no_gradient, untouched_axes,
    kMemoryBound,  PrecisionClass::Follows, kOutOfPlace, {.decompose = decomposed_max, .evaluate = evaluate_max}};

Value summed_exactly(Value x, const std::function<Value(Value)>& add_up) {
  const auto total = [&](Value limb) { return cast(add_up(cast(limb, DType::Float64)), DType::Int64); };
  if (x.made_by(kCopy) && !is_floating(x.operand(0).dtype()) && size_of(x.operand(0).dtype()) == 1)
    return total(x.operand(0));
  require_shape(may_fit(x.count(), int64_t{1} << 32), "{} has more than 2^32 elements to add up exactly", x);
  const auto carry = [](Value limb) { return shifted(Elementwise::ShiftRight, limb, kLimbBits); };
  const Value low = total(low_bits(x, kLimbBits));
  const Value middle = total(low_bits(carry(x), kLimbBits)) + carry(low);
  const Value high = total(carry(carry(x))) + carry(middle);
  // With the carries taken up, only the first shift can overflow, and it does so just if the sum does.
  return shifted(Elementwise::ShiftLeft, high, 2 * kLimbBits) +
         shifted(Elementwise::ShiftLeft, low_bits(middle, kLimbBits), kLimbBits) + low_bits(low, kLimbBits);
}

}  // namespace hetu
