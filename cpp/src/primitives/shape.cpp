#include <algorithm>

#include "primitives/evaluation.h"
#include "primitives/primitives.h"

namespace hetu {
namespace {

AxisLabels labels_of_reshape(const Instruction& instruction) {
  return {.inputs = {Shape::filled(instruction.inputs[0].rank(), 0)},
          .outputs = {Shape::filled(instruction.types[0].shape.rank(), 0)},
          .linear = true,
          .flattens = true};
}

AxisLabels labels_of_broadcast(const Instruction& instruction) {
  return {untouched_axes(instruction).inputs, pointwise(instruction).outputs};
}

AxisLabels labels_of_transpose(const Instruction& instruction) {
  return {{axes_in_order(instruction.inputs[0].rank())}, {instruction.attributes.list("permutation")}, false, true};
}

Values gradient_of_reshape(const Backward& op) { return Values{reshape(op.gradient, op[0].shape())}; }

Values gradient_of_transpose(const Backward& op) {
  const Shape& permutation = op.attributes.list("permutation");
  Shape inverse = permutation;
  for (int axis = 0; axis < permutation.rank(); ++axis) inverse[permutation[axis]] = axis;
  return Values{transpose(op.gradient, inverse)};
}

Values gradient_of_broadcast(const Backward& op) { return Values{sum_to(op.gradient, op[0].shape())}; }

}  // namespace

const Primitive kReshape{"reshape",    PrimitiveKind::View,     gradient_of_reshape, labels_of_reshape,
                         kMemoryBound, PrecisionClass::Follows, kOutOfPlace,         {.evaluate = same_numbers}};

const Primitive kTranspose{
    "transpose",  PrimitiveKind::View,     gradient_of_transpose, labels_of_transpose,
    kMemoryBound, PrecisionClass::Follows, kOutOfPlace,           {.evaluate = evaluate_transpose}};

const Primitive kBroadcast{
    "broadcast",  PrimitiveKind::View,     gradient_of_broadcast, labels_of_broadcast,
    kMemoryBound, PrecisionClass::Follows, kOutOfPlace,           {.evaluate = evaluate_broadcast}};

namespace {

Shape last_two_swapped(int rank) {
  Shape axes = axes_in_order(rank);
  std::swap(axes[rank - 1], axes[rank - 2]);
  return axes;
}

Shape with_rank(const Shape& shape, int rank) { return Shape::filled(rank - shape.rank(), 1).followed_by(shape); }

}  // namespace

Value reshape(Value x, const Shape& shape) {
  require_shape(may_equal(shape.count(), x.count()), "cannot reshape {} to {}: they hold {} and {} elements", x, shape,
                x.count(), shape.count());
  return shape == x.shape() ? x : emit(kReshape, {x}, shape);
}

Value transpose(Value x, const Shape& permutation) {
  const Shape in_order = axes_in_order(x.rank());
  require_shape(std::ranges::is_permutation(permutation, in_order), "{} must name each axis of {} once", permutation,
                x);
  if (permutation == in_order) return x;
  Shape shape;
  for (const int64_t axis : permutation) shape.push_back(x.shape()[axis]);
  return emit(kTranspose, {x}, shape, {{"permutation", permutation}});
}

Value swap_axes(Value x) { return transpose(x, last_two_swapped(x.rank())); }

Value swap_axes(Value x, int first, int second) {
  Shape order = axes_in_order(x.rank());
  std::swap(order[first], order[second]);
  return transpose(x, order);
}

bool is_swap(Value x) {
  return x.made_by(kTranspose) && x.producer->attributes.list("permutation") == last_two_swapped(x.rank());
}

Value broadcast(Value x, const Shape& shape) {
  if (x.shape() == shape) return x;
  const auto fits = [](int64_t from, int64_t to) { return may_equal(from, to) || from == 1; };
  require_shape(
      x.rank() <= shape.rank() && std::equal(x.shape().begin(), x.shape().end(), shape.end() - x.rank(), fits),
      "cannot broadcast {} to {}. Counted from the last axis, each size must be equal or 1", x, shape);
  const Value aligned = reshape(x, with_rank(x.shape(), shape.rank()));
  return aligned.shape() == shape ? aligned : emit(kBroadcast, {aligned}, shape);
}

Shape broadcast_shapes(const Shape& a, const Shape& b) {
  if (a == b) return a;
  const int rank = std::max(a.rank(), b.rank());
  Shape result = with_rank(a, rank);
  const Shape other = with_rank(b, rank);
  for (int axis = 0; axis < rank; ++axis) {
    require_shape(may_equal(result[axis], other[axis]) || result[axis] == 1 || other[axis] == 1,
                  "cannot broadcast the shapes {} and {}. Counted from the last axis, sizes must be equal or 1", a, b);
    if (result[axis] == 1 || (result[axis] == kUnknownSize && other[axis] != 1)) result[axis] = other[axis];
  }
  return result;
}

Shape distinct_axes(const Shape& axes, int rank) {
  Shape result;
  for (const int64_t axis : axes) {
    require_shape(axis >= -rank && axis < rank, "a tensor of rank {} has no axis {}", rank, axis);
    require_shape(std::ranges::count(result, (axis + rank) % rank) == 0, "the axes {} repeat", axes);
    result.push_back((axis + rank) % rank);
  }
  return result;
}

int axis_of(Value x, int64_t axis) {
  require_shape(axis >= -x.rank() && axis < x.rank(), "{} has no axis {}", x, axis);
  return static_cast<int>(axis < 0 ? axis + x.rank() : axis);
}

Value along_channels(Value x, Value like) {
  require_shape(like.rank() >= 2 && may_equal(x.count(), like.size(1)),
                "{} must hold one value for each channel, along axis 1, of {}", x, like);
  Shape shape = Shape::filled(like.rank(), 1);
  shape[1] = x.count().known() ? x.count() : like.size(1);
  return reshape(x, shape);
}

}  // namespace hetu
