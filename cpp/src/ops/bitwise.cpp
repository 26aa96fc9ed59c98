#include "hetu/ops/bitwise.h"

#include <algorithm>
#include <cmath>

#include "ops/operands.h"
#include "primitives/integer.h"

namespace hetu {
namespace {

/// Bools that are fed without a dtype arrive as floats.
bool is_mask(Value x) { return x.dtype() == DType::Bool || is_floating(x.dtype()); }

/// As floats, the logic fuses with the comparisons before it and the arithmetic after it.
Value zero_or_one(Value mask) { return cast(cast(mask, DType::Bool), DType::Float32); }

Value both(Value a, Value b) { return a * b; }
Value just_one(Value a, Value b) { return 1 - equal(a, b); }

template <IntegerFunction OfIntegers, Value (*OfMasks)(Value, Value)>
Value lower_bitwise(Lowering& op) {
  Values inputs = op.inputs();
  const double number = inputs.size() == 1 ? op.number("constant") : 0;
  if (std::ranges::all_of(inputs, is_mask) && (number == 0 || number == 1)) {
    std::ranges::transform(inputs, inputs.begin(), zero_or_one);
    const Values masks = binary_operands(op, inputs);
    return cast(OfMasks(masks[0], masks[1]), DType::Bool);
  }
  // A larger one may have lost its low bits on the way here.
  require(number == std::trunc(number) && std::fabs(number) < 0x1p53, ErrorKind::Value,
          "the number is {}, but must be whole, and less than 2^53 in magnitude", number);
  const Values integers = integer_operands(op);
  require(!integers.empty(), ErrorKind::Type,
          "one operand is an integer and the other a float. Cast the float to int64, or compare the integer with 0");
  return integer_arithmetic(OfIntegers, integers[0], integers[1]);
}

Value lower_bitwise_not(Lowering& op) {
  if (is_mask(op[0])) return cast(1 - zero_or_one(op[0]), DType::Bool);
  const Value wide = cast(op[0], DType::Int64);
  const Value all_bits = fill_like(wide, op[0].dtype() == DType::UInt8 ? 255 : -1);
  return cast(integer_arithmetic(IntegerFunction::Xor, wide, all_bits), op[0].dtype());
}

const Operator kBitwiseAndOp{"bitwise_and", kExactNoGradient, lower_bitwise<IntegerFunction::And, both>};
const Operator kBitwiseOrOp{"bitwise_or", kExactNoGradient, lower_bitwise<IntegerFunction::Or, maximum>};
const Operator kBitwiseXorOp{"bitwise_xor", kExactNoGradient, lower_bitwise<IntegerFunction::Xor, just_one>};
const Operator kBitwiseNotOp{"bitwise_not", kExactNoGradient, lower_bitwise_not};

}  // namespace

Node bitwise_and_op(const Operand& a, const Operand& b, const Site& site) {
  return apply_binary(kBitwiseAndOp, a, b, site);
}
Node bitwise_or_op(const Operand& a, const Operand& b, const Site& site) {
  return apply_binary(kBitwiseOrOp, a, b, site);
}
Node bitwise_xor_op(const Operand& a, const Operand& b, const Site& site) {
  return apply_binary(kBitwiseXorOp, a, b, site);
}
Node bitwise_not_op(const Node& x, const Site& site) { return apply(kBitwiseNotOp, {x}, {}, site); }

}  // namespace hetu
