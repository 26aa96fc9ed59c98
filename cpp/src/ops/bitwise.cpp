#include "hetu/ops/bitwise.h"

#include <algorithm>
#include <cmath>

#include "core/convert.h"
#include "ops/operands.h"
#include "primitives/primitives.h"

namespace hetu {
namespace {

bool is_mask(Value x) { return x.dtype() == DType::Bool || is_floating(x.dtype()); }

/// As floats, the logic fuses with the comparisons before it and the arithmetic after it.
Value zero_or_one(Value mask) { return cast(cast(mask, DType::Bool), DType::Float32); }

Value both(Value a, Value b) { return a * b; }
Value just_one(Value a, Value b) { return 1 - equal(a, b); }

void require_integers(const Lowering& op) {
  require(std::ranges::none_of(op.inputs(), is_floating, &Value::dtype), ErrorKind::Type,
          "one operand is an integer and the other a float. Cast the float to int64, or compare the integer with 0");
  require_value(has_whole_operands(op), "the number must be whole, and fit int64");
}

template <Elementwise OfIntegers, Value (*OfMasks)(Value, Value)>
Value lower_bitwise(Lowering& op) {
  Values inputs = op.inputs();
  const double number = op.has("constant") ? op.number("constant") : 0;
  const bool is_logical = std::ranges::all_of(inputs, is_mask) && (number == 0 || number == 1);
  if (!is_logical) require_integers(op);
  std::ranges::transform(inputs, inputs.begin(), is_logical ? zero_or_one : widened);
  const Values operands = binary_operands(op, inputs);
  if (is_logical) return as_bools(OfMasks(operands[0], operands[1]));
  const bool is_unsigned = std::ranges::count(op.inputs(), DType::UInt64, &Value::dtype) > 0;
  return cast(elementwise(OfIntegers, operands), is_unsigned ? DType::UInt64 : DType::Int64);
}

Value lower_bitwise_not(Lowering& op) {
  if (is_mask(op[0])) return as_bools(1 - zero_or_one(op[0]));
  const Value wide = widened(op[0]);
  const Value all_bits =
      fill_like(wide, info_of(op[0].dtype()).kind == DTypeKind::Unsigned ? rounded_to(op[0].dtype(), HUGE_VAL) : -1);
  return cast(elementwise(Elementwise::Xor, {wide, all_bits}), op[0].dtype());
}

template <Elementwise Function>
Value lower_shift(Lowering& op) {
  require(!is_floating(op[0].dtype()), ErrorKind::Type, "only integers can be shifted, and by integers");
  return elementwise(Function, binary_operands(op, op.inputs()));
}

constexpr OperatorTraits kShifts{.no_gradient = kAllInputs, .integers = true, .check = check_binary};

const Operator kBitwiseAndOp{binary("bitwise_and"), kExactBinary, lower_bitwise<Elementwise::And, both>};
const Operator kBitwiseOrOp{binary("bitwise_or"), kExactBinary, lower_bitwise<Elementwise::Or, maximum>};
const Operator kBitwiseXorOp{binary("bitwise_xor"), kExactBinary, lower_bitwise<Elementwise::Xor, just_one>};
const Operator kBitwiseNotOp{"bitwise_not(x)", kExactNoGradient, lower_bitwise_not};
const Operator kShiftLeftOp{binary("shift_left", true), kShifts, lower_shift<Elementwise::ShiftLeft>};
const Operator kShiftRightOp{binary("shift_right", true), kShifts, lower_shift<Elementwise::ShiftRight>};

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
