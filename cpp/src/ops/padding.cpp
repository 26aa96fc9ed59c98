#include <algorithm>

#include "core/convert.h"
#include "hetu/ops/slicing.h"
#include "primitives/along_axis.h"
#include "primitives/section.h"

namespace hetu {
namespace {

/// The attribute `side`, with zeros for the axes that it leaves out: without "axes", the leading ones.
Shape padding_of(const Lowering& op, std::string_view side) {
  const Shape& given = op.list(side);
  const int rank = op[0].rank();
  require_shape(given.rank() <= rank, "{} has fewer axes than the {} paddings", op[0], given.rank());
  const Shape axes =
      op.list("axes").empty() ? axes_in_order(rank).slice(rank - given.rank()) : distinct_axes(op.list("axes"), rank);
  Shape padding = Shape::filled(rank, 0);
  for (int i = 0; i < axes.rank(); ++i) padding[axes[i]] = given[i];
  return padding;
}

/// In any mode but the constant one.
Value repeat_edges(Value x, int axis, int64_t before, int64_t after, const Lowering& op) {
  const auto mode = op.choice<PadMode>("mode");
  const int64_t extent = x.shape()[axis];
  const int64_t skipped = mode == PadMode::Reflect ? 1 : 0;
  const bool mirrors = mode == PadMode::Reflect || mode == PadMode::Symmetric;
  if (mirrors && std::max(before, after) <= extent - skipped) {
    return concat({slice_axis(x, axis, before - 1 + skipped, before, -1), x,
                   slice_axis(x, axis, extent - 1 - skipped, after, -1)},
                  axis);
  }
  require_shape(!mirrors || op.flag("lenient"), "axis {} of {} is too short to mirror {} elements", axis, x,
                std::max(before, after));
  require_shape(extent > 0, "axis {} of {} has nothing to repeat", axis, x);
  Value ids = iota(x.graph(), before + extent + after) - before;
  if (mode == PadMode::Edge) return take(x, axis, minimum(maximum(ids, fill_like(ids, 0)), fill_like(ids, extent - 1)));
  const int64_t period = mirrors ? std::max<int64_t>(2 * (extent - skipped), 1) : extent;
  ids = elementwise(Elementwise::Mod, {ids, fill_like(ids, period)});
  return take(x, axis, mirrors ? minimum(ids, (period - 1 + skipped) - ids) : ids);
}

Value surround(Value x, int axis, int64_t before, int64_t after, Value filler) {
  Shape shape = x.shape();
  const auto margin = [&](int64_t size) {
    shape[axis] = size;
    return broadcast(reshape(cast(filler, x.dtype()), {}), shape);
  };
  return concat({margin(before), x, margin(after)}, axis);
}

/// `x`, in a dtype that holds `number` too.
Value beside(Value x, const Scalar& number) {
  const auto holds = [&](DType dtype) { return rounded_to(dtype, number).number == number.number; };
  if (is_floating(x.dtype()) || holds(x.dtype())) return x;
  return promote(x, holds(DType::Int64) ? DType::Int64 : DType::Float32);
}

Value pad(Value x, const Lowering& op) {
  Shape before = padding_of(op, "before");
  const Shape after = padding_of(op, "after");
  Shape whole;
  for (int axis = 0; axis < x.rank(); ++axis) {
    whole.push_back(x.size(axis) + before[axis] + after[axis]);
    require_shape(may_fit(0, whole.back()), "axis {} of {} is too short for the pads {} and {}", axis, x, before[axis],
                  after[axis]);
  }
  if (!whole.is_known()) return stand_in(op.graph, {x.dtype(), whole});
  for (int axis = 0; axis < x.rank(); ++axis) {
    const int64_t kept =
        std::max<int64_t>(whole[axis] - std::max<int64_t>(before[axis], 0) - std::max<int64_t>(after[axis], 0), 0);
    x = slice_axis(x, axis, kept > 0 ? std::max<int64_t>(-before[axis], 0) : 0, kept);
    before[axis] = std::clamp<int64_t>(before[axis], 0, whole[axis]);
  }
  const bool is_constant = op.choice<PadMode>("mode") == PadMode::Constant;
  if (is_constant && op.inputs().size() == 1) {
    Section section(x.shape());
    section.begin = before;
    return embed(beside(x, op.scalar("constant")), section, whole, op.scalar("constant"));
  }
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (x.shape()[axis] == whole[axis]) continue;
    const int64_t last = whole[axis] - x.shape()[axis] - before[axis];
    x = is_constant ? surround(x, axis, before[axis], last, op[1]) : repeat_edges(x, axis, before[axis], last, op);
  }
  return x;
}

Value lower_pad_gradient(Lowering& op) {
  Shape inner = op[0].shape();
  for (int axis = 0; axis < inner.rank(); ++axis) {
    inner[axis] = op[0].size(axis) - padding_of(op, "before")[axis] - padding_of(op, "after")[axis];
    require_shape(may_fit(0, inner[axis]), "axis {} of {} is shorter than its padding", axis, op[0]);
  }
  return vector_jacobian_product(fill(op.graph, {op[0].dtype(), inner}, 0), op[0], [&](Value x) { return pad(x, op); });
}

void check_padding(const Attributes& attributes, size_t /*operands*/) {
  const Shape& before = attributes.list("before");
  const Shape& after = attributes.list("after");
  const auto valid = [&](int64_t amount) {
    return may_fit(attributes.flag("lenient") ? -kFar : 0, amount) && amount < kFar;
  };
  require_value(
      before.rank() == after.rank() && std::ranges::all_of(before, valid) && std::ranges::all_of(after, valid),
      "the paddings before {} and after {} must pair up and not be negative", before, after);
  const Shape& axes = attributes.list("axes");
  require_value(axes.empty() || axes.rank() == before.rank(), "the axes {} need two pads each", axes);
}

// If it is "lenient", negative pads crop and a mirror may repeat. A `filler` takes the place of the "constant".
constexpr std::string_view kPadAttributes =
    "before: sizes, after: sizes, mode: constant|reflect|symmetric|edge|wrap = constant, constant: number = 0, "
    "axes: ints = [], lenient: bool = 0";

const Operator kPadOp{message("pad(x, filler?; {})", kPadAttributes),
                      {.exact = kAllInputs, .check = check_padding},
                      [](Lowering& op) { return pad(op[0], op); }};
const Operator kPadGradientOp{
    message("pad_gradient(gradient; {})", kPadAttributes), {.check = check_padding}, lower_pad_gradient};

}  // namespace

Node pad_op(const Node& x, const Shape& before, const Shape& after, PadMode mode, double constant, const Site& site) {
  return apply(kPadOp, {x}, {{"before", before}, {"after", after}, {"mode", mode}, {"constant", constant}}, site);
}

Node pad_gradient_op(const Node& gradient, const Shape& before, const Shape& after, PadMode mode, const Site& site) {
  return apply(kPadGradientOp, {gradient}, {{"before", before}, {"after", after}, {"mode", mode}}, site);
}

}  // namespace hetu
