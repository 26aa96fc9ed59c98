#include "primitives/rotary.h"

#include "graph/axis_labels.h"
#include "primitives/along_axis.h"
#include "primitives/primitives.h"
#include "primitives/section.h"

namespace hetu {
namespace {

/// The positions have the rank of `x`.
Values rotated_by_tables(const Values& inputs, const Attributes& attributes) {
  const Value x = inputs[0];
  const int64_t pairs = x.shape()[x.rank() - 1] / 2;
  const bool interleaved = attributes.flag("interleaved");
  const Value angles = inputs[1] * exp(iota(x.graph(), pairs, DType::Float64) * attributes.number("decay"));

  // Each element is turned by a multiple of itself and one of its partner. On an axis of their own, two can swap.
  const int axis = x.rank() - (interleaved ? 0 : 1);
  const auto leading = [](Value y) { return y.shape().slice(0, y.rank() - 1); };
  const auto split = [&](Value y, int64_t two) {
    return reshape(y, leading(y).followed_by(interleaved ? Shape{pairs, two} : Shape{two, pairs}));
  };
  const auto joined = [&](Value first, Value second) {
    return reshape(concat({split(first, 1), split(second, 1)}, axis), leading(angles).followed_by({2 * pairs}));
  };
  const Value cosine = cast(cos(angles), x.dtype());
  const Value sine = cast(sin(angles), x.dtype());
  const Value partners = reshape(slice_axis(split(x, 2), axis, 1, 2, -1), x.shape());
  const Value sines = attributes.flag("inverse") ? joined(sine, -sine) : joined(-sine, sine);
  return {x * joined(cosine, cosine) + partners * sines};
}

Attributes rotation(double decay, bool interleaved, bool inverse) {
  return {{"decay", decay}, {"interleaved", interleaved}, {"inverse", inverse}};
}

Values gradient_of_rotate(const Backward& op) {
  const Attributes& forward = op.attributes;
  return {emit(kRotate, {op.gradient, op[1]}, op.gradient.shape(),
               rotation(forward.number("decay"), forward.flag("interleaved"), !forward.flag("inverse")))};
}

AxisLabels labels_of_rotate(const Instruction& instruction) {
  AxisLabels labels = leading_axes(instruction, 3);
  for (int axis = 0; axis < 3; ++axis) {
    if (!keeps_axis(instruction, axis)) labels.inputs[1][axis] = AxisLabels::kWhole;
  }
  return labels;
}

}  // namespace

const Primitive kRotate{"rotate",     PrimitiveKind::Kernel,   gradient_of_rotate, labels_of_rotate,
                        kMemoryBound, PrecisionClass::Follows, kOutOfPlace,        {.decompose = rotated_by_tables}};

Value rotate(Value x, Value positions, double decay, bool interleaved) {
  const Attributes attributes = rotation(decay, interleaved, false);
  const Shape& shape = x.shape();
  const int rank = x.rank();
  if (x.dtype() != DType::Float32 || shape.elements() == 0) {
    return rotated_by_tables({x, reshape(positions, positions.shape().followed_by({1}))}, attributes)[0];
  }
  const Shape samples = rank > 2 ? Shape{shape[0], shape.slice(1, rank - 2).elements()} : Shape{1, 1};
  const Value heads = reshape(x, samples.followed_by(shape.slice(rank - 2)));
  const int64_t length = shape[rank - 2];
  const Value places = reshape(positions, {positions.shape().elements() / length, 1, length, 1});
  return reshape(emit(kRotate, {heads, places}, heads.shape(), attributes), shape);
}

}  // namespace hetu
