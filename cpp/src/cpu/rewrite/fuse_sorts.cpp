#include <algorithm>
#include <cmath>

#include "cpu/rewrite/fuse_lookups.h"
#include "primitives/along_axis.h"
#include "primitives/ordering.h"

namespace hetu {
namespace {

bool is_filled_with(Value x, double number) {
  const std::optional<Scalar> value = constant_of(x);
  return value && value->number == number;
}

/// x, if `place` is how argmax spells out the first place of the last axis that holds its maximum or a NaN.
Value searched_for_largest(Value place) {
  using enum Elementwise;
  if (!computes(place, Neg) || !place.operand(0).made_by(kMax) || !computes(place.operand(0).operand(0), Neg))
    return {};
  const Value offered = place.operand(0).operand(0).operand(0);
  if (!computes(offered, Select) || !is_filled_with(offered.operand(2), HUGE_VAL)) return {};
  if (offered.rank() == 0 || place.shape() != collapsed(offered, -1)) return {};

  Value places = offered.operand(1).made_by(kBroadcast) ? offered.operand(1).operand(0) : offered.operand(1);
  if (places.shape().back() != places.shape().elements() || places.shape().back() != offered.shape().back()) return {};
  places = behind_reshapes(places);
  if (!places.made_by(kCopy) || !places.operand(0).made_by(kIota)) return {};

  const Value wins = offered.operand(0);
  if (!computes(wins, Select) || !is_filled_with(wins.operand(2), 1) || !computes(wins.operand(0), Equal) ||
      !computes(wins.operand(1), Equal))
    return {};
  const Value x = wins.operand(0).operand(0);
  const Value largest = wins.operand(1).operand(1);
  const bool compares = wins.operand(0).operand(1) == x && wins.operand(1).operand(0) == x &&
                        largest.made_by(kBroadcast) && largest.operand(0).made_by(kMax) &&
                        largest.operand(0).operand(0) == x && largest.operand(0).shape() == place.shape();
  return compares ? x : Value{};
}

}  // namespace

void fuse_sorts(Graph& graph) {
  const auto gives_places = [](const Instruction* instruction) {
    const bool casts = instruction->is(kCopy) && instruction->types[0].dtype == DType::Int32;
    return (casts || instruction->is(kArgsort)) && !instruction->has_effect() && works_on_cpu(*instruction);
  };
  if (std::ranges::none_of(graph.order, gives_places)) return;
  rewrite(graph, [&](Instruction& instruction) -> Value {
    if (!gives_places(&instruction)) return {};
    if (instruction.is(kArgsort)) {
      const Value keys = behind_reshapes(instruction.inputs[0]);
      if (!keys.made_by(kCopy) || keys.dtype() != DType::Float64 || keys.operand(0).dtype() != DType::Float32)
        return {};
      return graph.emit(kArgsort, {reshape(keys.operand(0), instruction.inputs[0].shape())}, instruction.types,
                        instruction.attributes);
    }
    const Value x = searched_for_largest(instruction.inputs[0]);
    if (!x || !is_floating(x.dtype())) return {};
    const Shape& shape = instruction.types[0].shape;
    const Value first = graph.emit(kArgsort, {reshape(x, {shape.elements(), x.shape().back()})},
                                   {{DType::Int64, {shape.elements(), 1}}}, {{"descending", true}});
    return cast(reshape(first, shape), DType::Int32);
  });
}

}  // namespace hetu
