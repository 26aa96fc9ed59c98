#include "hetu/ops/comparison.h"

#include <array>

#include "ops/operands.h"
#include "primitives/integer.h"

namespace hetu {
namespace {

Value not_equal(Value a, Value b) { return 1 - equal(a, b); }
Value greater(Value a, Value b) { return less(b, a); }
Value greater_equal(Value a, Value b) { return less_equal(b, a); }

template <Value (*Compare)(Value, Value)>
Value lower(Lowering& op) {
  if (const Values integers = integer_operands(op); !integers.empty()) {
    const Value order = cast(integer_arithmetic(IntegerFunction::Compare, integers[0], integers[1]), DType::Float32);
    return Compare(order, fill_like(order, 0));
  }
  const Values operands = floating_operands(op, DType::Float64);
  return cast(Compare(operands[0], operands[1]), floating_dtype(op.inputs()));
}

const Operator kEqualOp{"equal", kExactNoGradient, lower<equal>};
const Operator kNotEqualOp{"not_equal", kExactNoGradient, lower<not_equal>};
const Operator kGreaterOp{"greater", kExactNoGradient, lower<greater>};
const Operator kGreaterEqualOp{"greater_equal", kExactNoGradient, lower<greater_equal>};
const Operator kLessOp{"less", kExactNoGradient, lower<less>};
const Operator kLessEqualOp{"less_equal", kExactNoGradient, lower<less_equal>};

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
