#include "ops/exact_integers.h"

#include <cmath>

#include "core/convert.h"
#include "ops/along_axis.h"
#include "ops/integer.h"

namespace hetu {
namespace {

Error explain_rounding(const Attributes& /*attributes*/, int64_t integer) {
  return {ErrorKind::Value,
          message("the result is floating, and would round the integer {}. Cast the input with cast_op: to float64, "
                  "which is exact up to 2^53, or to float32 to accept the rounding",
                  integer)};
}

Value wide(Value x) { return cast(x, DType::Float64); }

/// As float64: the integers of `input` that `op[input]` has rounded, and zero for its other elements.
Value rounded_integers(const Lowering& op, size_t input) {
  if (!has_wide_integers(op, input)) return fill(op.graph, {DType::Float64, op[input].shape()}, 0);
  const Value given = cast(op.outputs_of(input).front(), DType::Int64);
  const Value differs = wide(integer_arithmetic(IntegerFunction::Compare, given, cast(op[input], DType::Int64)));
  return select(differs, wide(given), fill_like(differs, 0));
}

}  // namespace

const Primitive kCheckUnrounded{.name = "check_unrounded", .gradient = no_gradient, .explain_fault = explain_rounding};

bool has_wide_integers(const Lowering& op, size_t input) {
  const DType given = op.outputs_of(input).front().dtype();
  return given == DType::Int32 || given == DType::Int64;
}

Value unless_rounded(Value result, Value rounded) {
  // Subtracting the zeros that pass the check is what keeps the check in the plan.
  return result - cast(check_range(kCheckUnrounded, cast(rounded, DType::Int64), 1, {}), result.dtype());
}

Value select_inputs(const Lowering& op, Value condition, size_t a, size_t b) {
  const Value result = select(condition, op[a], op[b]);
  if (!has_wide_integers(op, a) && !has_wide_integers(op, b)) return result;
  return unless_rounded(result, select(wide(condition), rounded_integers(op, a), rounded_integers(op, b)));
}

Value select_input_or_value(const Lowering& op, Value condition, size_t input) {
  const double value = op.number("value");
  const Value result = select(condition, op[input], fill_like(op[input], value));
  if (!has_wide_integers(op, input)) return result;
  // A value such as -1e30 stands for an infinity, and is no id.
  const bool is_id = value > 0 && value < 0x1p53 && value == std::trunc(value);
  const Value rounded = rounded_integers(op, input);
  const double lost = is_id && rounded_to(result.dtype(), value) != value ? value : 0;
  return unless_rounded(result, select(wide(condition), rounded, fill_like(rounded, lost)));
}

}  // namespace hetu
