#include "hetu/ops/comparison.h"

#include <algorithm>
#include <array>

#include "ops/operands.h"
#include "primitives/primitives.h"

namespace hetu {
namespace {

Value greater(Value a, Value b) { return less(b, a); }
Value greater_equal(Value a, Value b) { return less_equal(b, a); }

/// Bytes are compared as floats, which is faster.
bool compares_integers(const Lowering& op) {
  return has_whole_operands(op) && std::ranges::any_of(op.inputs(), [](Value x) { return size_of(x.dtype()) > 1; });
}

template <Value (*Compare)(Value, Value)>
Value lower_order(Lowering& op) {
  Values operands = op.inputs();
  if (compares_integers(op)) {
    for (Value& input : operands) input = promote(input, DType::Int64);
    operands = binary_operands(op, operands);
  } else {
    operands = floating_operands(op);
  }
  return as_bools(Compare(operands[0], operands[1]));
}

Value equality(const Lowering& op) {
  Values operands = op.inputs();
  std::ranges::transform(operands, operands.begin(), widened);
  operands = compares_integers(op) ? binary_operands(op, operands) : floating_operands(op);
  const Value same = equal(operands[0], operands[1]);
  // No uint64 is a negative number, though it may have the bits of one.
  const bool mixes_signs = std::ranges::count(op.inputs(), DType::UInt64, &Value::dtype) == 1 && compares_integers(op);
  return mixes_signs ? same * less_equal(fill_like(same, 0), operands[0]) : same;
}

const Operator kEqualOp{binary("equal"), kExactBinary, [](Lowering& op) { return as_bools(equality(op)); }};
const Operator kNotEqualOp{binary("not_equal"), kExactBinary, [](Lowering& op) { return as_bools(1 - equality(op)); }};
const Operator kGreaterOp{binary("greater"), kExactBinary, lower_order<greater>};
const Operator kGreaterEqualOp{binary("greater_equal"), kExactBinary, lower_order<greater_equal>};
const Operator kLessOp{binary("less"), kExactBinary, lower_order<less>};
const Operator kLessEqualOp{binary("less_equal"), kExactBinary, lower_order<less_equal>};

}  // namespace

Node equal_op(const Operand& a, const Operand& b, const Site& site) { return apply_binary(kEqualOp, a, b, site); }
Node not_equal_op(const Operand& a, const Operand& b, const Site& site) {
  return apply_binary(kNotEqualOp, a, b, site);
}
Node greater_op(const Operand& a, const Operand& b, const Site& site) { return apply_binary(kGreaterOp, a, b, site); }
Node greater_equal_op(const Operand& a, const Operand& b, const Site& site) {
  return apply_binary(kGreaterEqualOp, a, b, site);
}
Node less_op(const Operand& a, const Operand& b, const Site& site) { return apply_binary(kLessOp, a, b, site); }
Node less_equal_op(const Operand& a, const Operand& b, const Site& site) {
  return apply_binary(kLessEqualOp, a, b, site);
}

Node bool_op(const Node& x, const std::optional<Operand>& other, int64_t condition, const Site& site) {
  constexpr std::array kComparisons{equal_op, less_op, greater_op, less_equal_op, greater_equal_op};
  require(condition >= 0 && condition < std::ssize(kComparisons), ErrorKind::Value,
          "bool ({}): cond is {}, but must be from 0 to 4, for ==, <, >, <= or >=", site, condition);
  return other ? kComparisons[static_cast<size_t>(condition)](x, *other, site) : greater_op(x, 0, site);
}

}  // namespace hetu
