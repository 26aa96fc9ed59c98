#include "hetu/ops/shape.h"

#include <algorithm>

#include "ops/variable.h"
#include "primitives/primitives.h"

namespace hetu {
namespace {

Shape resolve_wildcard(Value x, Shape shape) {
  int64_t* wildcard = std::find(shape.begin(), shape.end(), -1);
  if (wildcard == shape.end()) return shape;
  const Shape given = shape;
  require_shape(std::count(shape.begin(), shape.end(), -1) == 1, "the shape {} has more than one -1", given);
  *wildcard = 1;
  const Size others = shape.count();
  require_shape(others != 0 && may_equal(x.count() % others, 0),
                "cannot reshape {} to {}: no single size for -1 gives its {} elements", x, given, x.count());
  *wildcard = x.count() / others;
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
  const bool all_added = add_axes.rank() == rank && may_match(x.shape(), {1});
  require_shape(all_added || x.rank() + add_axes.rank() == rank, "{} and the new axes {} do not make the rank of {}", x,
                add_axes, shape);
  int next = 0;
  for (int64_t& extent : result) extent = extent == -1 ? x.shape()[next++] : extent;
  return result;
}

// With "copies_zeros", a size of 0 stands for that of the same axis of x.
const Operator kReshapeOp{"array_reshape(x; shape: sizes, rank_0: bool = 0, copies_zeros: bool = 0)", kExact,
                          [](Lowering& op) {
  Shape shape = op.list("shape");
  for (int axis = 0; op.flag("copies_zeros") && axis < shape.rank(); ++axis) {
    if (shape[axis] == 0) shape[axis] = op[0].shape()[axis_of(op[0], axis)];
  }
  const Value result = reshape(op[0], resolve_wildcard(op[0], shape));
  return op.flag("rank_0") ? result : at_least_1d(result);
}};

// Without axes it drops all of size 1.
const Operator kSqueezeOp{"squeeze(x; axes: ints = [])", kExact, [](Lowering& op) {
  const Shape axes = distinct_axes(op.list("axes"), op[0].rank());
  if (axes.empty() && !op[0].shape().is_known()) throw Undecided{};
  Shape shape;
  for (int axis = 0; axis < op[0].rank(); ++axis) {
    const Size size = op[0].size(axis);
    if (axes.empty() ? size != 1 : std::ranges::count(axes, axis) == 0) shape.push_back(size);
    else require_shape(may_equal(size, 1), "cannot drop axis {} of {}, whose size is not 1", axis, op[0]);
  }
  return reshape(op[0], shape);
}};

const Operator kUnsqueezeOp{"unsqueeze(x; axes: ints)", kExact, [](Lowering& op) {
  const int rank = op[0].rank() + op.list("axes").rank();
  const Shape axes = distinct_axes(op.list("axes"), rank);
  Shape shape;
  for (int axis = 0, old = 0; axis < rank; ++axis)
    shape.push_back(std::ranges::count(axes, axis) > 0 ? 1 : op[0].shape()[old++]);
  return reshape(op[0], shape);
}};

const Operator kSwapAxesOp{"swap_axes(x; first: int, second: int)", kExact, [](Lowering& op) {
  return swap_axes(op[0], axis_of(op[0], op.integer("first")), axis_of(op[0], op.integer("second")));
}};

// Unlike in `broadcast_shape`, a size of 1 in the shape gives way.
const Operator kExpandOp{"expand(x; shape: sizes)", kExact, [](Lowering& op) {
  return broadcast(op[0], broadcast_shapes(op[0].shape(), op.list("shape")));
}};

const Operator kEnsureShapeOp{"ensure_shape(x; shape: ints >= -1)", kExact,
                              [](Lowering& op) { return with_declared_shape(op[0], op.list("shape")); }};

// The input of a traced module. Its sizes are fixed where "shape" is not -1, and its code has assumed what "holds".
const Operator kTracedSizesOp{"traced_sizes(x; shape: ints >= -1, holds: size = 1)", kExact, [](Lowering& op) {
  constexpr std::string_view kRemedy = "Import it again, with an example of these sizes";
  Shape shape = op.list("shape");
  std::ranges::replace(shape, -1, kUnknownSize);
  require_shape(may_match(op[0].shape(), shape),
                "got {}, but the export of the PyTorch module had to fix the sizes {}. {}", op[0], shape, kRemedy);
  require_shape(op.integer("holds") != 0,
                "got {}, but the export of the PyTorch module had to fix a choice that its code makes by sizes, and "
                "these sizes choose otherwise than the example's. {}",
                op[0], kRemedy);
  return with_declared_shape(op[0], op.list("shape"));
}};

// The two may differ in type, and the other is never computed.
const Operator kChooseOp{"choose(a, b; first: bool)", kExact,
                         [](Lowering& op) { return op[op.flag("first") ? 0 : 1]; }};

/// `x` with `sizes` in place of its axes from `start` up to `stop`.
Value with_axes_replaced(Value x, int start, int stop, const Shape& sizes) {
  return reshape(x, x.shape().slice(0, start).followed_by(sizes).followed_by(x.shape().slice(stop)));
}

const Operator kFlattenOp{"flatten(x; start: int = 0, end: int = -1)", kExact, [](Lowering& op) {
  const int start = axis_of(op[0], op.integer("start"));
  const int end = axis_of(op[0], op.integer("end"));
  require_shape(start <= end, "of {}, the first axis to merge, {}, comes after the last, {}", op[0], start, end);
  return with_axes_replaced(op[0], start, end + 1, {op[0].shape().slice(start, end + 1).count()});
}};

const Operator kUnflattenOp{"unflatten(x; axis: int, sizes: sizes)", kExact, [](Lowering& op) {
  const int axis = axis_of(op[0], op.integer("axis"));
  const Size extent = op[0].size(axis);
  Shape sizes = op.list("sizes");
  if (int64_t* wildcard = std::find(sizes.begin(), sizes.end(), -1); wildcard != sizes.end()) {
    *wildcard = 1;
    *wildcard = sizes.count() == 0 ? extent : extent / sizes.count();
  }
  require_shape(!sizes.empty() && may_equal(sizes.count(), extent), "axis {} of {} cannot be cut into {}", axis, op[0],
                op.list("sizes"));
  return with_axes_replaced(op[0], axis, axis + 1, sizes);
}};

const Operator kReshapeGradientOp{"array_reshape_gradient(x, gradient)",
                                  {.exact = kAllInputs, .no_gradient = only(0)},
                                  [](Lowering& op) { return reshape(op[1], op[0].shape()); }};

const Operator kTransposeOp{"transpose(x; permutation: ints = [])", kExact, [](Lowering& op) {
  const Shape& given = op.list("permutation");
  Shape permutation = given.empty() ? axes_in_order(op[0].rank()) : given;
  if (given.empty()) std::reverse(permutation.begin(), permutation.end());
  for (int64_t& axis : permutation) axis = axis_of(op[0], axis);
  return transpose(op[0], permutation);
}};

const Operator kBroadcastToOp{"broadcastto(x, like)", kExactNoSecondGradient,
                              [](Lowering& op) { return broadcast(op[0], op[1].shape()); }};

const Operator kBroadcastShapeOp{"broadcast_shape(x; shape: sizes, add_axes: ints = [])", kExact, [](Lowering& op) {
  Shape shape = op.list("shape");
  const Shape& add_axes = op.list("add_axes");
  const Value x = add_axes.empty() ? op[0] : reshape(op[0], with_added_axes(op[0], shape, add_axes));
  for (int back = 1; back <= std::min(shape.rank(), x.rank()); ++back) {
    if (shape[shape.rank() - back] == -1) shape[shape.rank() - back] = x.shape()[x.rank() - back];
  }
  return broadcast(x, shape);
}};

const Operator kChannelBroadcastOp{"conv2d_broadcastto(x, like)", kExactNoSecondGradient,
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
