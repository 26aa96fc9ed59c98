#include "ops/operands.h"

#include <algorithm>
#include <cmath>

namespace hetu {

Node apply_binary(const Operator& op, const Operand& a, const Operand& b, const Site& site) {
  require_argument(!a.number || !b.number, op, site, "both operands are numbers, but one must be a node");
  if (a.number) return apply(op, {b.node}, {{"constant", *a.number}, {"constant_first", true}}, site);
  if (b.number) return apply(op, {a.node}, {{"constant", *b.number}, {"constant_first", false}}, site);
  return apply(op, {a.node, b.node}, {}, site);
}

Values binary_operands(const Lowering& op, Values inputs) {
  if (inputs.size() == 2) return inputs;
  const Value constant = fill_like(inputs[0], op.number("constant"));
  return op.flag("constant_first") ? Values{constant, inputs[0]} : Values{inputs[0], constant};
}

Values integer_operands(const Lowering& op) {
  Values inputs = op.inputs();
  if (std::ranges::any_of(inputs, is_floating, &Value::dtype)) return {};
  if (inputs.size() == 1) {
    const double number = op.number("constant");
    if (number != std::trunc(number) || std::fabs(number) >= 0x1p63) return {};
  }
  for (Value& input : inputs) input = cast(input, DType::Int64);
  return binary_operands(op, inputs);
}

Values floating_operands(const Lowering& op, DType for_integers) {
  Values operands = op.inputs();
  for (Value& input : operands) input = is_floating(input.dtype()) ? input : cast(input, for_integers);
  operands = binary_operands(op, operands);
  const DType dtype = arithmetic_dtype(floating_dtype(operands));
  for (Value& operand : operands) operand = cast(operand, dtype);
  return operands;
}

DType floating_dtype(const Values& inputs) {
  const DType first = inputs.front().dtype();
  const DType last = inputs.back().dtype();
  if (first == DType::Float64 || last == DType::Float64) return DType::Float64;
  if (is_floating(first) && is_floating(last)) return first == last ? first : DType::Float32;
  if (is_floating(first)) return first;
  return is_floating(last) ? last : DType::Float32;
}

}  // namespace hetu
