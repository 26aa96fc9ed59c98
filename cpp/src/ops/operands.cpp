#include "ops/operands.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace hetu {

std::string binary(std::string_view name, bool wraps) {
  return message("{}(a, b?; constant: number = none, constant_first: bool = 0, past_int64: bool = none{})", name,
                 wraps ? ", wraps: bool = 0" : "");
}

void check_binary(const Attributes& attributes, size_t operands) {
  require_operands(operands, attributes.has("constant") ? 1 : 2);
}

Node apply_binary(const Operator& op, const Operand& a, const Operand& b, const Site& site) {
  require_argument(!a.number || !b.number, op, site, "both operands are numbers, but one must be a node");
  if (a.number) return apply(op, {b.node}, {{"constant", *a.number}, {"constant_first", true}}, site);
  if (b.number) return apply(op, {a.node}, {{"constant", *b.number}}, site);
  return apply(op, {a.node, b.node}, {}, site);
}

Values binary_operands(const Lowering& op, Values inputs) {
  if (inputs.size() == 2) return inputs;
  require_value(!op.has("past_int64") || !op.node.op.traits.integers || is_floating(op.outputs_of(0).front().dtype()),
                "the integer {} does not fit int64, in which integers are exact. If rounding will do, make it a float",
                op.number("constant"));
  const Value constant = fill_like(inputs[0], op.scalar("constant"));
  return op.flag("constant_first") ? Values{constant, inputs[0]} : Values{inputs[0], constant};
}

bool has_whole_operands(const Lowering& op) {
  if (std::ranges::any_of(op.inputs(), is_floating, &Value::dtype)) return false;
  if (!op.has("constant") || op.scalar("constant").integer) return true;
  const double number = op.number("constant");
  return number == std::trunc(number) && std::fabs(number) < 0x1p63;
}

Values floating_operands(const Lowering& op) {
  Values operands = op.inputs();
  const bool is_wide = std::ranges::any_of(operands, [&](Value x) {
    return is_floating(x.dtype()) ? x.dtype() == DType::Float64
                                  : size_of(x.dtype()) > 1 || (operands.size() == 1 && !has_whole_operands(op));
  });
  const DType dtype = is_wide ? DType::Float64 : DType::Float32;
  for (Value& input : operands) input = is_floating(input.dtype()) ? input : promote(input, dtype);
  operands = binary_operands(op, operands);
  for (Value& operand : operands) operand = cast(operand, dtype);
  return operands;
}

void require_operands(size_t given, int64_t needed) {
  require_value(std::cmp_equal(given, needed), "it has {} inputs, but its attributes call for {}", given, needed);
}

}  // namespace hetu
