#include "hetu/ops/indexing.h"

#include <algorithm>

#include "primitives/along_axis.h"
#include "primitives/section.h"
#include "primitives/tables/pair_products.h"

namespace hetu {
namespace {

Value lower_tile(Lowering& op) {
  const Shape& counts = op.list("counts");
  Value x = reshape(op[0], Shape::filled(std::max(counts.rank() - op[0].rank(), 0), 1).followed_by(op[0].shape()));
  // One axis at a time, so that the rank need not double.
  for (int back = 1; back <= counts.rank(); ++back) {
    const int axis = x.rank() - back;
    const int64_t count = counts[counts.rank() - back];
    const int64_t outer = x.shape().slice(0, axis).count();
    const int64_t inner = x.shape().slice(axis).count();
    Shape shape = x.shape();
    shape[axis] = Shape{shape[axis], count}.count();
    if (count != 1) x = reshape(broadcast(reshape(x, {outer, 1, inner}), {outer, count, inner}), shape);
  }
  return x;
}

Value roll(Value x, int axis, int64_t shift) {
  const int64_t extent = x.shape()[axis];
  if (!Shape{extent, shift}.is_known()) return stand_in(x.graph(), x.type());
  const int64_t wrapped = extent == 0 ? 0 : (shift % extent + extent) % extent;
  if (wrapped == 0) return x;
  return concat({slice_axis(x, axis, extent - wrapped, wrapped), slice_axis(x, axis, 0, extent - wrapped)}, axis);
}

Value lower_roll(Lowering& op) {
  const Shape& shifts = op.list("shifts");
  const Shape& axes = op.list("axes");
  if (axes.empty()) return reshape(roll(flattened(op[0]), 0, shifts[0]), op[0].shape());
  Value x = op[0];
  for (int i = 0; i < axes.rank(); ++i) x = roll(x, axis_of(x, axes[i]), shifts[shifts.rank() == 1 ? 0 : i]);
  return x;
}

void check_roll(const Attributes& attributes, size_t /*operands*/) {
  const Shape& shifts = attributes.list("shifts");
  const Shape& axes = attributes.list("axes");
  require_value(shifts.rank() == 1 || (shifts.rank() == axes.rank() && !axes.empty()),
                "got the shifts {} for the axes {}; give one shift, or one for each axis", shifts, axes);
}

Value lower_tril_lookup(Lowering& op) {
  const Value x = op[0];
  require_shape(x.rank() >= 2, "{} is no matrix, and no batch of them", x);
  const Shape batch = x.shape().slice(0, x.rank() - 2);
  const int64_t rows = x.shape()[batch.rank()];
  const int64_t columns = x.shape().back();
  if (!Shape{rows, columns}.is_known()) return stand_in(op.graph, {x.dtype(), batch.followed_by({kUnknownSize})});
  const bool may_fuse = !op.context.checking_only() && !op.graph.will_be_sharded && op.graph.origin.device.is_cpu() &&
                        !op.context.precision.amp && op.context.precision.numerics == Numerics::Float;
  const Value pairs = may_fuse ? pair_products_behind(x, op.integer("offset")) : Value{};
  return pairs ? pairs : lower_triangle(x, op.integer("offset"));
}

Value lower_gather_nd(Lowering& op) {
  const Shape& shape = op[0].shape();
  const int last = axis_of(op[1], -1);
  const int shared = axis_of(op[1], op.integer("batch_dims"));
  const Shape batch = op[1].shape().slice(0, shared);
  const Size depth = op[1].size(last);
  if (!depth.known()) throw Undecided{};
  require_shape(shared + depth <= shape.rank() && may_match(batch, shape.slice(0, shared)),
                "the indices {} do not fit {} with {} axes in common", op[1], op[0], shared);
  const Shape points = op[1].shape().slice(0, last);
  Value ids =
      broadcast(reshape(iota(op.graph, batch.count()), batch.followed_by(Shape::filled(last - shared, 1))), points);
  for (int i = 0; i < depth; ++i)
    ids = ids * shape[shared + i] + positions(reshape(slice_axis(op[1], last, i, 1), points), shape[shared + i]);
  const int indexed = shared + static_cast<int>(depth);
  return gather_rows(reshape(op[0], Shape{shape.slice(0, indexed).count()}.followed_by(shape.slice(indexed))), ids);
}

const Operator kGatherOp{"gather(x, indices; axis: int, from_end: bool = 0)", kExactNoSecondGradient, [](Lowering& op) {
  const int axis = axis_of(op[0], op.integer("axis"));
  const Size extent = op[0].size(axis);
  return gather_along(op[0], axis, op.flag("from_end") ? positions(op[1], extent) : checked_indices(op[1], extent));
}};

const Operator kTakeOp{"take(x, indices; axis: int = 0)", kExactNoSecondGradient, [](Lowering& op) {
  const Shape& shape = op[0].shape();
  const int axis = axis_of(op[0], op.integer("axis"));
  const Value ids = flattened(positions(op[1], shape[axis]));
  // Only a lookup of rows gives its table a row-sparse gradient.
  return reshape(axis == 0 ? gather_rows(op[0], ids) : take(op[0], axis, ids),
                 shape.slice(0, axis).followed_by(op[1].shape()).followed_by(shape.slice(axis + 1)));
}};

const Operator kGatherNdOp{"gather_nd(x, indices; batch_dims: int = 0)", kExactNoSecondGradient, lower_gather_nd};

const Operator kMaskedFillOp{"masked_fill(x, mask; value: number)",
                             {.exact = only(1), .no_gradient = only(1), .integers = true, .keeps_bools = true},
                             [](Lowering& op) {
  const Value mask = cast(cast(op[1], DType::Bool), op[0].dtype());
  return select(broadcast(mask, op[0].shape()), fill_like(op[0], op.scalar("value")), op[0]);
}};

const Operator kWhereConstOp{"where_const(condition, x; value: number)",
                             {.exact = only(0), .no_gradient = only(0), .integers = true, .keeps_bools = true},
                             [](Lowering& op) { return pick(op[0], op[1], fill_like(op[1], op.scalar("value"))); }};

const Operator kTriangleOp{"triangle(x; diagonal: size = 0, upper: bool = 0)", kExact, [](Lowering& op) {
  const Value x = op[0];
  require_shape(x.rank() >= 2, "{} is no matrix, and no batch of them", x);
  const Size rows = x.size(x.rank() - 2);
  const Value edge = reshape(iota(op.graph, rows), {rows, 1}) + std::clamp(op.integer("diagonal"), -kFar, kFar);
  const Value columns = iota(op.graph, x.shape().back());
  return pick(op.flag("upper") ? less_equal(edge, columns) : less_equal(columns, edge), x, fill_like(x, 0));
}};

const Operator kTileOp{"tile(x; counts: sizes >= 0)", kExact, lower_tile};
const Operator kRollOp{
    "roll(x; shifts: sizes, axes: ints = [])", {.exact = kAllInputs, .check = check_roll}, lower_roll};
const Operator kTrilLookupOp{"tril_lookup(x; offset: int = 0)", kExact, lower_tril_lookup};
const Operator kReshapeToOp{"reshape_to(x, like)", kExactNoSecondGradient,
                            [](Lowering& op) { return reshape(op[0], op[1].shape()); }};

}  // namespace

Node gather_op(const Node& x, int64_t axis, const Node& indices, const Site& site) {
  return apply(kGatherOp, {x, indices}, {{"axis", axis}}, site);
}

Node masked_fill_op(const Node& x, const Node& mask, const Scalar& value, const Site& site) {
  return apply(kMaskedFillOp, {x, mask}, {{"value", value}}, site);
}

Node where_const_op(const Node& condition, const Node& x, const Scalar& value, const Site& site) {
  return apply(kWhereConstOp, {condition, x}, {{"value", value}}, site);
}

Node tile_op(const Node& x, const Shape& counts, const Site& site) {
  return apply(kTileOp, {x}, {{"counts", counts}}, site);
}

Node roll_op(const Node& x, const Shape& shifts, const Shape& axes, const Site& site) {
  return apply(kRollOp, {x}, {{"shifts", shifts}, {"axes", axes}}, site);
}

Node reshape_to_op(const Node& x, const Node& like, const Site& site) {
  return apply(kReshapeToOp, {x, like}, {}, site);
}

Node tril_lookup_op(const Node& x, int64_t offset, const Site& site) {
  return apply(kTrilLookupOp, {x}, {{"offset", offset}}, site);
}

}  // namespace hetu
