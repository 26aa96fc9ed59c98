#include "hetu/ops/slicing.h"

#include <algorithm>

#include "primitives/section.h"

namespace hetu {
namespace {

DType common_dtype(DType a, DType b) {
  if (a == b) return a;
  if (a == DType::Float64 || b == DType::Float64) return DType::Float64;
  return is_floating(a) || is_floating(b) ? DType::Float32 : DType::Int64;
}

Section checked_section(const Shape& whole, const Shape& begin, const Shape& size) {
  require_shape(begin.rank() == whole.rank() && size.rank() == whole.rank(),
                "begin {} and size {} need one entry for each axis of {}", begin, size, whole);
  Section section(whole);
  section.begin = begin;
  for (int axis = 0; axis < whole.rank(); ++axis) {
    require_shape(
        begin[axis] >= 0 && begin[axis] <= whole[axis] && size[axis] >= -1 && size[axis] <= whole[axis] - begin[axis],
        "a slice of size {} from {} does not lie within {}", size, begin, whole);
    section.size[axis] = size[axis] == -1 ? whole[axis] - begin[axis] : size[axis];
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
    const int64_t piece = x.shape()[axis] / pieces;
    section.begin[axis] = index * piece;
    section.size[axis] = index == pieces - 1 ? x.shape()[axis] - index * piece : piece;
  }
  return slice(x, section);
}

Attributes split_attributes(const Operator& op, const Shape& axes, const Shape& indices, const Shape& splits,
                            const Site& site) {
  require_argument(indices.rank() == axes.rank() && splits.rank() == axes.rank(), op, site,
                   "axes {}, indices {} and splits {} must have one length", axes, indices, splits);
  for (int i = 0; i < axes.rank(); ++i) {
    require_argument(indices[i] >= 0 && indices[i] < splits[i], op, site, "there is no piece {} of {}", indices[i],
                     splits[i]);
  }
  return {{"axes", axes}, {"indices", indices}, {"splits", splits}};
}

/// The attribute `side` of a pad, with zeros for the leading axes that it leaves out.
Shape padding_of(const Lowering& op, std::string_view side) {
  const Shape& given = op.list(side);
  require_shape(given.rank() <= op[0].rank(), "{} has fewer axes than the {} paddings", op[0], given.rank());
  return Shape::filled(op[0].rank() - given.rank(), 0).followed_by(given);
}

Value mirror(Value x, int axis, int64_t before, int64_t after, PadMode mode) {
  if (before == 0 && after == 0) return x;
  const int64_t skipped = mode == PadMode::Reflect ? 1 : 0;
  const int64_t extent = x.shape()[axis];
  require_shape(std::max(before, after) <= extent - skipped, "axis {} of {} is too short to mirror {} elements", axis,
                x, std::max(before, after));
  return concat(
      {slice_axis(x, axis, before - 1 + skipped, before, -1), x, slice_axis(x, axis, extent - 1 - skipped, after, -1)},
      axis);
}

Value pad(Value x, const Lowering& op) {
  const Shape before = padding_of(op, "before");
  const Shape after = padding_of(op, "after");
  const auto mode = static_cast<PadMode>(op.integer("mode"));
  if (mode != PadMode::Constant) {
    for (int axis = 0; axis < before.rank(); ++axis) x = mirror(x, axis, before[axis], after[axis], mode);
    return x;
  }
  Section section(x.shape());
  section.begin = before;
  Shape whole = x.shape();
  for (int axis = 0; axis < x.rank(); ++axis) whole[axis] += before[axis] + after[axis];
  return embed(x, section, whole, op.number("constant"));
}

Attributes pad_attributes(const Operator& op, const Shape& before, const Shape& after, PadMode mode, double constant,
                          const Site& site) {
  const auto valid = [](int64_t amount) { return amount >= 0 && amount < kFar; };
  require_argument(
      before.rank() == after.rank() && std::ranges::all_of(before, valid) && std::ranges::all_of(after, valid), op,
      site, "the paddings before {} and after {} must pair up and not be negative", before, after);
  return {{"before", before}, {"after", after}, {"mode", static_cast<int64_t>(mode)}, {"constant", constant}};
}

/// Narrows one axis of `section` as Python's `start:stop:step` does.
void apply_range(Section& section, int axis, int64_t start, int64_t stop, int64_t step) {
  const int64_t extent = section.size[axis];
  const auto clipped = [&](int64_t position) {
    const int64_t lowest = step > 0 ? 0 : -1;
    return std::clamp(position < 0 ? position + extent : position, lowest, extent + lowest);
  };
  const int64_t distance = step > 0 ? clipped(stop) - clipped(start) : clipped(start) - clipped(stop);
  section.size[axis] = distance > 0 ? (distance - 1) / std::abs(step) + 1 : 0;
  section.begin[axis] = distance > 0 ? clipped(start) : 0;
  section.step[axis] = section.size[axis] > 1 ? step : 1;
}

Value lower_index(Lowering& op) {
  const Value x = op[0];
  const Shape& kinds = op.list("kinds");
  const auto count = [&](Index::Kind kind) { return std::ranges::count(kinds, static_cast<int64_t>(kind)); };
  const int64_t spare = x.rank() - count(Index::Kind::Position) - count(Index::Kind::Range);
  require(spare >= 0 && count(Index::Kind::Ellipsis) <= 1, ErrorKind::Index, "too many indices for {}", x);

  Section section(x.shape());
  Shape shape;
  int axis = 0;
  for (int i = 0; i < kinds.rank(); ++i) {
    const int64_t start = op.list("starts")[i];
    switch (static_cast<Index::Kind>(kinds[i])) {
      case Index::Kind::Position:
        require(start >= -x.shape()[axis] && start < x.shape()[axis], ErrorKind::Index,
                "index {} is out of range for axis {} of {}", start, axis, x);
        section.begin[axis] = start < 0 ? start + x.shape()[axis] : start;
        section.size[axis++] = 1;
        break;
      case Index::Kind::Range:
        apply_range(section, axis, start, op.list("stops")[i], op.list("steps")[i]);
        shape.push_back(section.size[axis++]);
        break;
      case Index::Kind::NewAxis: shape.push_back(1); break;
      case Index::Kind::Ellipsis:
        for (int64_t left = spare; left > 0; --left) shape.push_back(x.shape()[axis++]);
        break;
    }
  }
  return reshape(slice(x, section), shape.followed_by(x.shape().slice(axis)));
}

const Operator kConcatOp{"concat", kExact, [](Lowering& op) {
  DType dtype = op[0].dtype();
  for (const Value part : op.inputs()) dtype = common_dtype(dtype, part.dtype());
  Values parts;
  for (const Value part : op.inputs()) parts.push_back(cast(part, dtype));
  return concat(parts, axis_of(op[0], op.integer("axis")));
}};

const Operator kConcatGradientOp{"concat_gradient", kExactNoSecondGradient, [](Lowering& op) {
  const int axis = axis_of(op[0], op.integer("axis"));
  Shape expected = op[0].shape();
  if (op[1].rank() == op[0].rank()) expected[axis] = std::min(expected[axis], op[1].shape()[axis]);
  require_shape(op[1].shape() == expected, "{} is no part of {} along axis {}", op[1], op[0], axis);
  return slice_axis(op[0], axis, op.flag("index") ? op[0].shape()[axis] - expected[axis] : 0, expected[axis]);
}};

const Operator kSliceOp{"slice", kExact, [](Lowering& op) {
  return slice(op[0], checked_section(op[0].shape(), op.list("begin"), op.list("size")));
}};

const Operator kSliceGradientOp{"slice_gradient", kExact, [](Lowering& op) {
  return embed(op[0], checked_section(op.list("shape"), op.list("begin"), op[0].shape()), op.list("shape"));
}};

const Operator kSplitOp{"split", kExact, [](Lowering& op) { return split(op[0], op); }};

const Operator kSplitGradientOp{"split_gradient", {.exact = only(1), .no_gradient = only(1)}, [](Lowering& op) {
  Shape whole = op.inputs().back().shape();
  for (int i = 0; op.inputs().size() == 1 && i < op.list("axes").rank(); ++i) {
    int64_t& extent = whole[axis_of(op[0], op.list("axes")[i])];
    extent = Shape{extent, op.list("splits")[i]}.elements();
  }
  return vector_jacobian_product(fill(op.graph, {op[0].dtype(), whole}, 0), op[0],
                                 [&](Value x) { return split(x, op); });
}};

const Operator kPadOp{"pad", kExact, [](Lowering& op) { return pad(op[0], op); }};

const Operator kPadGradientOp{"pad_gradient", [](Lowering& op) {
  Shape inner = op[0].shape();
  for (int axis = 0; axis < inner.rank(); ++axis) {
    inner[axis] -= padding_of(op, "before")[axis] + padding_of(op, "after")[axis];
    require_shape(inner[axis] >= 0, "axis {} of {} is shorter than its padding", axis, op[0]);
  }
  return vector_jacobian_product(fill(op.graph, {op[0].dtype(), inner}, 0), op[0], [&](Value x) { return pad(x, op); });
}};

const Operator kIndexOp{"index", kExact, lower_index};

}  // namespace

Node concat_op(const Node& a, const Node& b, int64_t axis, const Site& site) {
  return concatenate_op({a, b}, axis, site);
}

Node concatenate_op(const std::vector<Node>& parts, int64_t axis, const Site& site) {
  require_argument(!parts.empty(), kConcatOp, site, "there is nothing to join: give at least one node");
  return apply(kConcatOp, parts, {{"axis", axis}}, site);
}

Node concat_gradient_op(const Node& gradient, const Node& input, int64_t axis, int64_t index, const Site& site) {
  require_argument(index == 0 || index == 1, kConcatGradientOp, site, "the index is {}, but must be 0 or 1", index);
  return apply(kConcatGradientOp, {gradient, input}, {{"axis", axis}, {"index", index}}, site);
}

Node slice_op(const Node& x, const Shape& begin, const Shape& size, const Site& site) {
  return apply(kSliceOp, {x}, {{"begin", begin}, {"size", size}}, site);
}

Node slice_gradient_op(const Node& gradient, const Shape& begin, const Shape& full_shape, const Site& site) {
  require_argument(!full_shape.empty(), kSliceGradientOp, site, "give the full shape of what was sliced as the size");
  return apply(kSliceGradientOp, {gradient}, {{"begin", begin}, {"shape", full_shape}}, site);
}

Node split_op(const Node& x, const Shape& axes, const Shape& indices, const Shape& splits, const Site& site) {
  return apply(kSplitOp, {x}, split_attributes(kSplitOp, axes, indices, splits, site), site);
}

Node split_gradient_op(const Node& gradient, const Shape& axes, const Shape& indices, const Shape& splits,
                       const Node& forward, const Site& site) {
  std::vector inputs{gradient};
  if (forward.defined()) {
    require_argument(&forward.data().op == &kSplitOp, kSplitGradientOp, site, "{} is no split_op", forward.data());
    inputs.push_back(forward.inputs().front());
  }
  return apply(kSplitGradientOp, inputs, split_attributes(kSplitGradientOp, axes, indices, splits, site), site);
}

Node pad_op(const Node& x, const Shape& before, const Shape& after, PadMode mode, double constant, const Site& site) {
  return apply(kPadOp, {x}, pad_attributes(kPadOp, before, after, mode, constant, site), site);
}

Node pad_gradient_op(const Node& gradient, const Shape& before, const Shape& after, PadMode mode, const Site& site) {
  return apply(kPadGradientOp, {gradient}, pad_attributes(kPadGradientOp, before, after, mode, 0, site), site);
}

Node index_op(const Node& x, const std::vector<Index>& indices, const Site& site) {
  require_argument(indices.size() <= kMaxRank, kIndexOp, site, "it has {} indices, but can have at most {}",
                   indices.size(), kMaxRank);
  Shape kinds;
  Shape starts;
  Shape stops;
  Shape steps;
  for (const Index& index : indices) {
    require_argument(index.step != 0, kIndexOp, site, "a slice's step cannot be zero");
    const int64_t end = index.step > 0 ? kFar : -kFar;
    kinds.push_back(static_cast<int64_t>(index.kind));
    starts.push_back(index.start.value_or(-end));
    stops.push_back(index.stop.value_or(end));
    steps.push_back(std::clamp(index.step, -kFar, kFar));
  }
  return apply(kIndexOp, {x}, {{"kinds", kinds}, {"starts", starts}, {"stops", stops}, {"steps", steps}}, site);
}

}  // namespace hetu
