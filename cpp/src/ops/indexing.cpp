#include "hetu/ops/indexing.h"

#include <algorithm>
#include <cmath>

#include "primitives/along_axis.h"
#include "primitives/section.h"

namespace hetu {
namespace {

Value lower_scatter_add(Lowering& op) {
  const int axis = axis_of(op[0], op.integer("axis"));
  const Shape& used = op[1].shape();
  require_shape(std::ranges::equal(used, op[2].shape(), std::less_equal{}),
                "the values {} must have an element for each of the indices {}", op[2], op[1]);
  const Value indices = checked_indices(op[1], op[0].shape()[axis]);
  return op[0] + scatter_along(op[0].shape(), axis, indices, slice(op[2], Section(used)));
}

Value lower_tile(Lowering& op) {
  const Shape& counts = op.list("counts");
  Value x = reshape(op[0], Shape::filled(std::max(counts.rank() - op[0].rank(), 0), 1).followed_by(op[0].shape()));
  // One axis at a time, so that the rank need not double.
  for (int back = 1; back <= counts.rank(); ++back) {
    const int axis = x.rank() - back;
    const int64_t count = counts[counts.rank() - back];
    const int64_t outer = x.shape().slice(0, axis).elements();
    const int64_t inner = x.shape().slice(axis).elements();
    Shape shape = x.shape();
    shape[axis] = Shape{shape[axis], count}.elements();
    if (count != 1) x = reshape(broadcast(reshape(x, {outer, 1, inner}), {outer, count, inner}), shape);
  }
  return x;
}

Value roll(Value x, int axis, int64_t shift) {
  const int64_t extent = x.shape()[axis];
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

Value lower_tril_lookup(Lowering& op) {
  const Value x = op[0];
  require_shape(x.rank() >= 2, "{} is no matrix, and no batch of them", x);
  const Shape batch = x.shape().slice(0, x.rank() - 2);
  const int64_t rows = x.shape()[batch.rank()];
  const int64_t columns = x.shape().back();
  const int64_t offset = std::clamp(op.integer("offset"), -rows, columns);
  const Value places = iota(op.graph, rows * columns);
  Values kept{slice_axis(places, 0, 0, 0)};
  for (int64_t row = std::max<int64_t>(-offset, 0); row < rows; ++row) {
    kept.push_back(slice_axis(places, 0, row * columns, std::min(row + offset + 1, columns)));
  }
  // With the batch last, each place is a row to gather.
  const Value picked = gather_rows(swap_axes(reshape(x, {batch.elements(), rows * columns})), concat(kept, 0));
  return reshape(swap_axes(picked), batch.followed_by({picked.shape()[0]}));
}

const Operator kGatherOp{"gather", kExactNoSecondGradient, [](Lowering& op) {
  const int axis = axis_of(op[0], op.integer("axis"));
  return gather_along(op[0], axis, checked_indices(op[1], op[0].shape()[axis]));
}};

const Operator kScatterAddOp{"scatter_add", {.exact = only(1), .no_gradient = only(1)}, lower_scatter_add};

const Operator kMaskedFillOp{"masked_fill", {.exact = only(1), .no_gradient = only(1)}, [](Lowering& op) {
  const Value mask = cast(op[1], op[0].dtype());
  return select(broadcast(equal(mask, fill_like(mask, 1)), op[0].shape()), fill_like(op[0], op.number("value")), op[0]);
}};

const Operator kWhereConstOp{"where_const", {.exact = only(0), .no_gradient = only(0)}, [](Lowering& op) {
  return select(cast(cast(op[0], DType::Bool), op[1].dtype()), op[1], fill_like(op[1], op.number("value")));
}};

const Operator kArangeOp{"arange", [](Lowering& op) {
  const Value steps = iota(op.graph, op.integer("count"), DType::Float64);
  return cast(steps * op.number("step") + op.number("start"), DType::Float32);
}};

const Operator kTileOp{"tile", kExact, lower_tile};
const Operator kRollOp{"roll", kExact, lower_roll};
const Operator kTrilLookupOp{"tril_lookup", kExact, lower_tril_lookup};
const Operator kReshapeToOp{"reshape_to", kExactNoSecondGradient,
                            [](Lowering& op) { return reshape(op[0], op[1].shape()); }};

}  // namespace

Node gather_op(const Node& x, int64_t axis, const Node& indices, const Site& site) {
  return apply(kGatherOp, {x, indices}, {{"axis", axis}}, site);
}

Node scatter_add_op(const Node& x, int64_t axis, const Node& indices, const Node& values, const Site& site) {
  return apply(kScatterAddOp, {x, indices, values}, {{"axis", axis}}, site);
}

Node masked_fill_op(const Node& x, const Node& mask, double value, const Site& site) {
  return apply(kMaskedFillOp, {x, mask}, {{"value", value}}, site);
}

Node where_const_op(const Node& condition, const Node& x, double value, const Site& site) {
  return apply(kWhereConstOp, {condition, x}, {{"value", value}}, site);
}

Node arange_op(double start, double end, double step, const Site& site) {
  const double count = std::ceil((end - start) / step);
  require_argument(std::isfinite(count) && std::isfinite(step) && count < 0x1p53, kArangeOp, site,
                   "cannot count from {} to {} in steps of {}", start, end, step);
  const Attributes attributes{{"start", start}, {"step", step}, {"count", static_cast<int64_t>(std::max(count, 0.0))}};
  return apply(kArangeOp, {}, attributes, site);
}

Node tile_op(const Node& x, const Shape& counts, const Site& site) {
  require_argument(std::ranges::all_of(counts, [](int64_t count) { return count >= 0; }), kTileOp, site,
                   "the counts {} must not be negative", counts);
  return apply(kTileOp, {x}, {{"counts", counts}}, site);
}

Node roll_op(const Node& x, const Shape& shifts, const Shape& axes, const Site& site) {
  require_argument(shifts.rank() == 1 || (shifts.rank() == axes.rank() && !axes.empty()), kRollOp, site,
                   "got the shifts {} for the axes {}; give one shift, or one for each axis", shifts, axes);
  return apply(kRollOp, {x}, {{"shifts", shifts}, {"axes", axes}}, site);
}

Node reshape_to_op(const Node& x, const Node& like, const Site& site) {
  return apply(kReshapeToOp, {x, like}, {}, site);
}

Node tril_lookup_op(const Node& x, int64_t offset, const Site& site) {
  return apply(kTrilLookupOp, {x}, {{"offset", offset}}, site);
}

}  // namespace hetu
