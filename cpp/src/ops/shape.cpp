#include "hetu/ops/shape.h"

#include <algorithm>

#include "primitives/primitives.h"

namespace hetu {
namespace {

Shape resolve_wildcard(Value x, Shape shape) {
  int64_t* wildcard = std::find(shape.begin(), shape.end(), -1);
  if (wildcard == shape.end()) return shape;
  const Shape given = shape;
  require_shape(std::count(shape.begin(), shape.end(), -1) == 1, "the shape {} has more than one -1", given);
  *wildcard = 1;
  const int64_t known = shape.elements();
  require_shape(known > 0 && x.shape().elements() % known == 0,
                "cannot reshape {} to {}: no single size for -1 gives its {} elements", x, given, x.shape().elements());
  *wildcard = x.shape().elements() / known;
  return shape;
}

/// The shape of `x` at the rank of `shape`, with extent 1 at the new axes.
Shape with_added_axes(Value x, const Shape& shape, const Shape& add_axes) {
  const int rank = shape.rank();
  Shape result = Shape::filled(rank, -1);
  for (const int64_t axis : add_axes) {
    require_shape(axis >= -rank && axis < rank && result[(axis + rank) % rank] == -1,
                  "add_axes {} must be distinct axes of the output {}", add_axes, shape);
    result[(axis + rank) % rank] = 1;
  }
  const bool all_added = add_axes.rank() == rank && x.shape() == Shape{1};
  require_shape(all_added || x.rank() + add_axes.rank() == rank, "{} and the new axes {} do not make the rank of {}", x,
                add_axes, shape);
  int next = 0;
  for (int64_t& extent : result) extent = extent == -1 ? x.shape()[next++] : extent;
  return result;
}

const Operator kReshapeOp{"array_reshape", kExact, [](Lowering& op) {
  return at_least_1d(reshape(op[0], resolve_wildcard(op[0], op.list("shape"))));
}};

/// `x` with `sizes` in place of its axes from `start` up to `stop`.
Value with_axes_replaced(Value x, int start, int stop, const Shape& sizes) {
  return reshape(x, x.shape().slice(0, start).followed_by(sizes).followed_by(x.shape().slice(stop)));
}

const Operator kFlattenOp{"flatten", kExact, [](Lowering& op) {
  const int start = axis_of(op[0], op.integer("start"));
  const int end = axis_of(op[0], op.integer("end"));
  require_shape(start <= end, "of {}, the first axis to merge, {}, comes after the last, {}", op[0], start, end);
  return with_axes_replaced(op[0], start, end + 1, {op[0].shape().slice(start, end + 1).elements()});
}};

const Operator kUnflattenOp{"unflatten", kExact, [](Lowering& op) {
  const int axis = axis_of(op[0], op.integer("axis"));
  const int64_t extent = op[0].shape()[axis];
  Shape sizes = op.list("sizes");
  if (int64_t* wildcard = std::find(sizes.begin(), sizes.end(), -1); wildcard != sizes.end()) {
    *wildcard = 1;
    *wildcard = extent / std::max<int64_t>(sizes.elements(), 1);
  }
  require_shape(!sizes.empty() && sizes.elements() == extent, "axis {} of {} cannot be cut into {}", axis, op[0],
                op.list("sizes"));
  return with_axes_replaced(op[0], axis, axis + 1, sizes);
}};

const Operator kReshapeGradientOp{"array_reshape_gradient",
                                  {.exact = kAllInputs, .no_gradient = only(0)},
                                  [](Lowering& op) { return reshape(op[1], op[0].shape()); }};

const Operator kTransposeOp{"transpose", kExact, [](Lowering& op) {
  const Shape& given = op.list("permutation");
  Shape permutation = given.empty() ? axes_in_order(op[0].rank()) : given;
  if (given.empty()) std::reverse(permutation.begin(), permutation.end());
  for (int64_t& axis : permutation) axis = axis_of(op[0], axis);
  return transpose(op[0], permutation);
}};

const Operator kBroadcastToOp{"broadcastto", kExactNoSecondGradient,
                              [](Lowering& op) { return broadcast(op[0], op[1].shape()); }};

const Operator kBroadcastShapeOp{"broadcast_shape", kExact, [](Lowering& op) {
  Shape shape = op.list("shape");
  const Shape& add_axes = op.list("add_axes");
  const Value x = add_axes.empty() ? op[0] : reshape(op[0], with_added_axes(op[0], shape, add_axes));
  for (int back = 1; back <= std::min(shape.rank(), x.rank()); ++back) {
    if (shape[shape.rank() - back] == -1) shape[shape.rank() - back] = x.shape()[x.rank() - back];
  }
  return broadcast(x, shape);
}};

const Operator kChannelBroadcastOp{"conv2d_broadcastto", kExactNoSecondGradient,
                                   [](Lowering& op) { return broadcast(along_channels(op[0], op[1]), op[1].shape()); }};

}  // namespace

Node array_reshape_op(const Node& x, const Shape& shape, const Site& site) {
  return apply(kReshapeOp, {x}, {{"shape", shape}}, site);
}

Node array_reshape_gradient_op(const Node& x, const Node& gradient, const Site& site) {
  return apply(kReshapeGradientOp, {x, gradient}, {}, site);
}

Node flatten_op(const Node& x, int64_t start, int64_t end, const Site& site) {
  return apply(kFlattenOp, {x}, {{"start", start}, {"end", end}}, site);
}

Node unflatten_op(const Node& x, int64_t axis, const Shape& sizes, const Site& site) {
  return apply(kUnflattenOp, {x}, {{"axis", axis}, {"sizes", sizes}}, site);
}

Node transpose_op(const Node& x, const Shape& permutation, const Site& site) {
  return apply(kTransposeOp, {x}, {{"permutation", permutation}}, site);
}

Node broadcastto_op(const Node& x, const Node& like, const Site& site) {
  return apply(kBroadcastToOp, {x, like}, {}, site);
}

Node broadcast_shape_op(const Node& x, const Shape& shape, const Shape& add_axes, const Site& site) {
  return apply(kBroadcastShapeOp, {x}, {{"shape", shape}, {"add_axes", add_axes}}, site);
}

Node conv2d_broadcastto_op(const Node& x, const Node& like, const Site& site) {
  return apply(kChannelBroadcastOp, {x, like}, {}, site);
}

}  // namespace hetu
