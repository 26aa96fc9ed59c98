#include "hetu/ops/slicing.h"

#include <algorithm>

#include "primitives/section.h"

namespace hetu {
namespace {

Section checked_section(const Shape& whole, const Shape& begin, const Shape& size) {
  require_shape(begin.rank() == whole.rank() && size.rank() == whole.rank(),
                "begin {} and size {} need one entry for each axis of {}", begin, size, whole);
  Section section(whole);
  section.begin = begin;
  for (int axis = 0; axis < whole.rank(); ++axis) {
    require_shape(may_fit(0, begin[axis]) && may_fit(begin[axis], whole[axis]) && may_fit(-1, size[axis]) &&
                      may_fit(size[axis], Size(whole[axis]) - begin[axis]),
                  "a slice of size {} from {} does not lie within {}", size, begin, whole);
    section.size[axis] = size[axis] == -1 ? Size(whole[axis]) - begin[axis] : Size(size[axis]);
  }
  return section;
}

Value split(Value x, const Lowering& op) {
  Section section(x.shape());
  Shape seen;
  for (int i = 0; i < op.list("axes").rank(); ++i) {
    const int axis = axis_of(x, op.list("axes")[i]);
    require_shape(std::ranges::count(seen, axis) == 0, "the axes {} repeat", op.list("axes"));
    seen.push_back(axis);
    const int64_t index = op.list("indices")[i];
    const int64_t pieces = op.list("splits")[i];
    const Size piece = x.size(axis) / pieces;
    section.begin[axis] = index * piece;
    section.size[axis] = index == pieces - 1 ? x.size(axis) - index * piece : piece;
  }
  return slice(x, section);
}

void check_split(const Attributes& attributes, size_t /*operands*/) {
  const Shape& axes = attributes.list("axes");
  const Shape& indices = attributes.list("indices");
  const Shape& splits = attributes.list("splits");
  require_value(indices.rank() == axes.rank() && splits.rank() == axes.rank(),
                "axes {}, indices {} and splits {} must have one length", axes, indices, splits);
  for (int i = 0; i < axes.rank(); ++i)
    require_value(indices[i] >= 0 && indices[i] < splits[i], "there is no piece {} of {}", indices[i], splits[i]);
}

// Unlike in Python, a start before the first element is that element even when the step is negative.
Value lower_slice_axes(Lowering& op) {
  const Shape& starts = op.list("starts");
  const Shape& ends = op.list("ends");
  Shape axes = distinct_axes(op.list("axes"), op[0].rank());
  if (axes.empty()) axes = axes_in_order(std::min(starts.rank(), op[0].rank()));
  const Shape steps = op.list("steps").empty() ? Shape::filled(starts.rank(), 1) : op.list("steps");
  require_shape(ends.rank() == starts.rank() && axes.rank() == starts.rank() && steps.rank() == starts.rank() &&
                    std::ranges::count(steps, 0) == 0,
                "cannot slice the axes {} of {} from {} to {} in steps of {}", axes, op[0], starts, ends, steps);
  Section section(op[0].shape());
  for (int i = 0; i < axes.rank(); ++i) {
    const Size extent = section.size[axes[i]];
    const bool is_early = starts[i] != kUnknownSize && starts[i] < 0 && extent.known() && starts[i] < 0 - extent;
    section.narrow(static_cast<int>(axes[i]), is_early ? 0 : starts[i], ends[i], steps[i]);
  }
  return slice(op[0], section);
}

// Equal dtypes stay as they are.
const Operator kConcatOp{"concat(first, others...; axis: int = 0)", kExact, [](Lowering& op) {
  DType dtype = op[0].dtype();
  for (const Value part : op.inputs()) dtype = part.dtype() == dtype ? dtype : promoted(dtype, part.dtype());
  Values parts;
  for (const Value part : op.inputs()) parts.push_back(promote(part, dtype));
  return concat(parts, axis_of(op[0], op.integer("axis")));
}};

const Operator kSliceAxesOp{"slice_axes(x; starts: sizes, ends: sizes, axes: ints = [], steps: ints = [])", kExact,
                            lower_slice_axes};

const Operator kConcatGradientOp{"concat_gradient(gradient, part; axis: int, index: bool)", kExactNoSecondGradient,
                                 [](Lowering& op) {
  const int axis = axis_of(op[0], op.integer("axis"));
  Shape expected = op[0].shape();
  if (op[1].rank() == op[0].rank() && may_fit(op[1].size(axis), expected[axis])) expected[axis] = op[1].shape()[axis];
  require_shape(may_match(op[1].shape(), expected), "{} is no part of {} along axis {}", op[1], op[0], axis);
  return slice_axis(op[0], axis, op.flag("index") ? op[0].size(axis) - expected[axis] : Size(0), expected[axis]);
}};

const Operator kSliceOp{"slice(x; begin: sizes, size: sizes)", kExact, [](Lowering& op) {
  return slice(op[0], checked_section(op[0].shape(), op.list("begin"), op.list("size")));
}};

const Operator kSliceGradientOp{"slice_gradient(gradient; begin: sizes, shape: sizes)", kExact, [](Lowering& op) {
  require_value(!op.list("shape").empty(), "give the full shape of what was sliced as the size");
  return embed(op[0], checked_section(op.list("shape"), op.list("begin"), op[0].shape()), op.list("shape"));
}};

const Operator kSplitOp{"split(x; axes: ints, indices: ints, splits: ints)",
                        {.exact = kAllInputs, .check = check_split},
                        [](Lowering& op) { return split(op[0], op); }};

const Operator kSplitGradientOp{"split_gradient(gradient, whole?; axes: ints, indices: ints, splits: ints)",
                                {.exact = only(1), .no_gradient = only(1), .check = check_split},
                                [](Lowering& op) {
  Shape whole = op.inputs().back().shape();
  for (int i = 0; op.inputs().size() == 1 && i < op.list("axes").rank(); ++i) {
    int64_t& extent = whole[axis_of(op[0], op.list("axes")[i])];
    extent = Shape{extent, op.list("splits")[i]}.count();
  }
  return vector_jacobian_product(fill(op.graph, {op[0].dtype(), whole}, 0), op[0],
                                 [&](Value x) { return split(x, op); });
}};

}  // namespace

Node concat_op(const Node& a, const Node& b, int64_t axis, const Site& site) {
  return concatenate_op({a, b}, axis, site);
}

Node concatenate_op(const std::vector<Node>& parts, int64_t axis, const Site& site) {
  return apply(kConcatOp, parts, {{"axis", axis}}, site);
}

Node concat_gradient_op(const Node& gradient, const Node& input, int64_t axis, int64_t index, const Site& site) {
  return apply(kConcatGradientOp, {gradient, input}, {{"axis", axis}, {"index", index}}, site);
}

Node slice_op(const Node& x, const Shape& begin, const Shape& size, const Site& site) {
  return apply(kSliceOp, {x}, {{"begin", begin}, {"size", size}}, site);
}

Node slice_gradient_op(const Node& gradient, const Shape& begin, const Shape& full_shape, const Site& site) {
  return apply(kSliceGradientOp, {gradient}, {{"begin", begin}, {"shape", full_shape}}, site);
}

Node split_op(const Node& x, const Shape& axes, const Shape& indices, const Shape& splits, const Site& site) {
  return apply(kSplitOp, {x}, {{"axes", axes}, {"indices", indices}, {"splits", splits}}, site);
}

Node split_gradient_op(const Node& gradient, const Shape& axes, const Shape& indices, const Shape& splits,
                       const Node& forward, const Site& site) {
  std::vector inputs{gradient};
  if (forward.defined()) {
    require_argument(&forward.data().op == &kSplitOp, kSplitGradientOp, site, "{} is no split_op", forward.data());
    inputs.push_back(forward.inputs().front());
  }
  return apply(kSplitGradientOp, inputs, {{"axes", axes}, {"indices", indices}, {"splits", splits}}, site);
}

}  // namespace hetu
