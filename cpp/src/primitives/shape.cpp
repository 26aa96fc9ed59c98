#include <algorithm>

#include "primitives/primitives.h"

namespace hetu {

const Primitive kReshape{"reshape", PrimitiveKind::View,
                         [](const Backward& op) { return Values{reshape(op.gradient, op[0].shape())}; }};

const Primitive kTranspose{"transpose", PrimitiveKind::View, [](const Backward& op) {
  const Shape& permutation = op.attributes.list("permutation");
  Shape inverse = permutation;
  for (int axis = 0; axis < permutation.rank(); ++axis) inverse[permutation[axis]] = axis;
  return Values{transpose(op.gradient, inverse)};
}};

const Primitive kBroadcast{"broadcast", PrimitiveKind::View,
                           [](const Backward& op) { return Values{sum_to(op.gradient, op[0].shape())}; }};

namespace {

Shape last_two_swapped(int rank) {
  Shape axes = axes_in_order(rank);
  std::swap(axes[rank - 1], axes[rank - 2]);
  return axes;
}

Shape with_rank(const Shape& shape, int rank) { return Shape::filled(rank - shape.rank(), 1).followed_by(shape); }

}  // namespace

Value reshape(Value x, const Shape& shape) {
  require_shape(shape.elements() == x.shape().elements(), "cannot reshape {} to {}: they hold {} and {} elements", x,
                shape, x.shape().elements(), shape.elements());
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

bool is_swap(Value x) {
  return x.made_by(kTranspose) && x.producer->attributes.list("permutation") == last_two_swapped(x.rank());
}

Value broadcast(Value x, const Shape& shape) {
  if (x.shape() == shape) return x;
  const auto fits = [](int64_t from, int64_t to) { return from == to || from == 1; };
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
    require_shape(result[axis] == other[axis] || result[axis] == 1 || other[axis] == 1,
                  "cannot broadcast the shapes {} and {}. Counted from the last axis, sizes must be equal or 1", a, b);
    if (result[axis] == 1) result[axis] = other[axis];
  }
  return result;
}

int axis_of(Value x, int64_t axis) {
  require_shape(axis >= -x.rank() && axis < x.rank(), "{} has no axis {}", x, axis);
  return static_cast<int>(axis < 0 ? axis + x.rank() : axis);
}

Value along_channels(Value x, Value like) {
  require_shape(like.rank() >= 2 && x.shape().elements() == like.shape()[1],
                "{} must hold one value for each channel, along axis 1, of {}", x, like);
  Shape shape = Shape::filled(like.rank(), 1);
  shape[1] = like.shape()[1];
  return reshape(x, shape);
}

}  // namespace hetu
