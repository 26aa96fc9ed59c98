#include <cmath>

#include "hetu/ops/attention.h"
#include "primitives/along_axis.h"
#include "primitives/rotary.h"

namespace hetu {
namespace {

// Angles are float64, since float32 would be off by a hundredth of a radian at position 100,000.

/// The position of each vector of `x`: (length), or (batch, 1, ..., length).
Value positions_of(const Lowering& op) {
  const Value x = op[0];
  const int64_t length = x.shape()[x.rank() - 2];
  const int64_t batch = x.rank() > 2 ? x.shape()[0] : 1;
  const auto by_sample = [&](Value given, int64_t columns) {
    Shape shape = Shape::filled(x.rank() - 1, 1);
    shape[0] = given.count() == columns ? 1 : batch;
    shape[x.rank() - 2] = columns;
    return reshape(cast(given, DType::Float64), shape);
  };
  const bool placed = op.flag("placed");
  Value positions = placed ? op[1] : iota(op.graph, length, DType::Float64);
  const Shape& shape = positions.shape();
  require_shape(may_match(shape, {length}) || may_match(shape, {1, length}) || may_match(shape, {batch, length}),
                "the positions {} must be (length) or (batch, length) for {}", positions, x);
  positions = by_sample(positions, length);
  if (op.inputs().size() == (placed ? 2 : 1)) return positions + op.number("offset");
  const Value offset = op.inputs().back();
  require_shape(may_equal(offset.count(), 1) || may_match(offset.shape(), {batch}),
                "the offset {} must be one number, or one for each sample of {}", offset, x);
  return positions + by_sample(offset, 1);
}

Value lower_rotary(Lowering& op) {
  const Value x = op[0];
  require_shape(x.rank() >= 2 && may_equal(x.size(x.rank() - 1) % 2, 0),
                "{} must be (..., length, width) with an even width", x);
  const Size pairs = x.size(x.rank() - 1) / 2;
  const Value positions = positions_of(op);
  if (!x.shape().is_known() || !positions.shape().is_known()) return stand_in(op.graph, x.type());
  const double decay = -std::log(op.number("base")) / static_cast<double>(std::max<int64_t>(pairs, 1));
  return rotate(x, positions, decay, op.flag("interleaved"));
}

void check_rotary(const Attributes& attributes, size_t operands) {
  require_value(attributes.flag("placed") ? operands > 1 : operands < 3, "its {} inputs do not fit its attributes",
                operands);
}

const Operator kRotaryOp{
    "rotary(x, positions?, offset?; placed: bool = 0, offset: float = 0, base: float > 0 <= 1e308, interleaved: bool = "
    "0)",
    {.exact = only(1, 2), .no_gradient = only(1, 2), .check = check_rotary},
    lower_rotary};

}  // namespace

Node rotary_op(const Node& x, const Node& positions, const Operand& offset, double base, bool interleaved,
               const Site& site) {
  std::vector inputs{x};
  if (positions.defined()) inputs.push_back(positions);
  if (!offset.number) inputs.push_back(offset.node);
  return apply(kRotaryOp, std::move(inputs),
               {{"placed", positions.defined()},
                {"offset", offset.number.value_or(0).number},
                {"base", base},
                {"interleaved", interleaved}},
               site);
}

}  // namespace hetu
