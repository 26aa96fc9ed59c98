#include "backend/row_terms.h"

#include <algorithm>

#include "primitives/along_axis.h"

namespace hetu {
namespace {

int64_t width_of_rows(Value table) { return table.shape().slice(1).elements(); }

/// `x` as `count` picks from a matrix. That is in half precision if `x` only widens its rows.
RowTerms picks_behind(Value x, int64_t count) {
  std::vector<DType> casts;
  for (x = behind_reshapes(x); x.made_by(kCopy); x = behind_reshapes(x.operand(0))) casts.push_back(x.dtype());
  if (x.made_by(kBroadcast) && casts.empty() && x.rank() == 3 && x.shape()[0] * x.shape()[1] == count &&
      x.operand(0).shape() == Shape{1, x.shape()[1], x.shape()[2]}) {
    const Value numbers = reshape(iota(x.graph(), x.shape()[1]), {1, x.shape()[1]});
    return {reshape(x.operand(0), x.shape().slice(1)), broadcast(numbers, x.shape().slice(0, 2)), {}};
  }
  if (!x.made_by(kGatherRows) || x.operand(1).shape().elements() != count || !has_no_empty_operand(*x.producer))
    return {};
  Value matrix = reshape(x.operand(0), {x.operand(0).shape()[0], width_of_rows(x.operand(0))});
  if (is_half(x.dtype()) && casts == std::vector{DType::Float32}) casts.clear();
  if (!casts.empty() && matrix.shape()[0] > count) return {};
  for (; !casts.empty(); casts.pop_back()) matrix = cast(matrix, casts.back());
  return {matrix, x.operand(1), {}};
}

/// A number for each of the `count` rows of `factor`, if it only repeats those.
Value weights_behind(Value factor, int64_t count) {
  if (factor.shape().elements() == count) return reshape(factor, {count});
  if (!factor.made_by(kBroadcast)) return {};
  const Value given = factor.operand(0);
  for (int axis = 0; axis < factor.rank(); ++axis) {
    const Shape rows = factor.shape().slice(0, axis);
    if (rows.elements() == count && given.shape().slice(axis).elements() == 1)
      return reshape(broadcast(reshape(given, given.shape().slice(0, axis)), rows), {count});
  }
  return {};
}

}  // namespace

bool has_no_empty_operand(const Instruction& instruction) {
  const auto is_filled = [](const TensorType& type) { return type.shape.elements() > 0; };
  return std::ranges::all_of(instruction.types, is_filled) &&
         std::ranges::all_of(instruction.inputs, is_filled, &Value::type);
}

void RowTerms::add_to(Values& inputs, Attributes& attributes) const {
  attributes.add({"sources", inputs.size()});
  inputs.push_back(reshape(sources, {sources.shape().elements()}));
  if (!weights) return;
  attributes.add({"weights", inputs.size()});
  inputs.push_back(weights);
}

RowTerms terms_behind(Value rows, int64_t count) {
  const Value product = behind_reshapes(rows);
  if (!computes(product, Elementwise::Mul)) return picks_behind(rows, count);
  for (const size_t side : {0, 1}) {
    RowTerms terms = picks_behind(product.operand(side), count);
    if (terms.matrix) terms.weights = weights_behind(product.operand(1 - side), count);
    if (terms.weights) return terms;
  }
  return {};
}

}  // namespace hetu
