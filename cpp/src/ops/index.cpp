// NumPy's indexing.
#include <algorithm>

#include "hetu/ops/slicing.h"
#include "ops/operands.h"
#include "primitives/along_axis.h"
#include "primitives/section.h"

namespace hetu {
namespace {

int64_t count_of(const Attributes& attributes, Index::Kind kind) {
  return std::ranges::count(attributes.list("kinds"), static_cast<int64_t>(kind));
}

/// The axes of the indices take the place of the `axes` that they pick from if those are `adjacent`, and else go first.
Value picked_by(Value x, const Shape& axes, const Values& indices, bool adjacent) {
  Value ids;
  Shape order = axes;
  for (int i = 0; i < axes.rank(); ++i) {
    const Value index = indices[static_cast<size_t>(i)];
    require(index.dtype() != DType::Bool, ErrorKind::Type,
            "an index is the mask {}, but no shape can depend on data. Use where_op", index);
    require(!is_floating(index.dtype()), ErrorKind::Type, "an index is {}, but must be of integers. Cast it to int64",
            index);
    const Size extent = x.size(static_cast<int>(axes[i]));
    ids = ids ? ids * int64_t{extent} + positions(index, extent) : positions(index, extent);
  }
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (std::ranges::count(axes, axis) == 0) order.push_back(axis);
  }
  const Value moved = transpose(x, order);
  const Shape rest = moved.shape().slice(axes.rank());
  // The reshape keeps the gradient from counting as row-sparse, which would change how an optimizer treats it.
  const Shape row = rest.rank() == 1 ? Shape{1, rest[0]} : Shape{rest.count()};
  const Value rows =
      gather_rows(reshape(moved, Shape{moved.shape().slice(0, axes.rank()).count()}.followed_by(row)), flattened(ids));
  const Value result = reshape(rows, ids.shape().followed_by(rest));
  order = axes_in_order(result.rank());
  if (adjacent) std::rotate(order.begin(), order.begin() + ids.rank(), order.begin() + ids.rank() + axes[0]);
  return transpose(result, order);
}

Value lower_index(Lowering& op) {
  using enum Index::Kind;
  const Value x = op[0];
  const Shape& kinds = op.list("kinds");
  const auto count = [&](Index::Kind kind) { return count_of(op.attributes, kind); };
  const int64_t spare = x.rank() - count(Position) - count(Range) - count(Array);
  require(spare >= 0 && count(Ellipsis) <= 1, ErrorKind::Index, "too many indices for {}", x);

  Section section(x.shape());
  Shape shape;
  Shape picked;
  Values indices;
  Shape picking;  // the places among the entries of those that pick
  int axis = 0;
  size_t next_array = 1;
  for (int i = 0; i < kinds.rank(); ++i) {
    const Size start = op.list("starts")[i];
    const auto kind = static_cast<Index::Kind>(kinds[i]);
    if (kind == Array || (kind == Position && count(Array) > 0)) {
      picking.push_back(i);
      picked.push_back(shape.rank());
      indices.push_back(kind == Array ? op[next_array++] : fill(op.graph, {DType::Int64, {}}, int64_t{start}));
      shape.push_back(x.shape()[axis++]);
    } else if (kind == Position) {
      require(may_fit(0 - x.size(axis), start) && may_fit(start, x.size(axis) - 1), ErrorKind::Index,
              "index {} is out of range for axis {} of {}", start, axis, x);
      section.begin[axis] = start < 0 ? start + x.size(axis) : start;
      section.size[axis++] = 1;
    } else if (kind == Range) {
      section.narrow(axis, start, op.list("stops")[i], op.list("steps")[i]);
      shape.push_back(section.size[axis++]);
    } else if (kind == NewAxis) {
      shape.push_back(1);
    } else {
      for (int64_t left = spare; left > 0; --left) shape.push_back(x.shape()[axis++]);
    }
  }
  const Value basic = reshape(slice(x, section), shape.followed_by(x.shape().slice(axis)));
  return picked.empty() ? basic : picked_by(basic, picked, indices, picking.back() - picking[0] == picking.rank() - 1);
}

void check_index(const Attributes& attributes, size_t operands) {
  for (const std::string_view name : {"starts", "stops", "steps"})
    require_value(attributes.list(name).rank() == attributes.list("kinds").rank(), "{} needs an entry for each index",
                  name);
  require_value(std::ranges::count(attributes.list("steps"), 0) == 0, "a slice's step cannot be zero");
  require_operands(operands, 1 + count_of(attributes, Index::Kind::Array));
}

const Operator kIndexOp{"index(x, arrays...; kinds: ints >= 0 <= 4, starts: sizes, stops: sizes, steps: ints)",
                        {.exact = kAllInputs, .no_gradient = {~1U}, .check = check_index},
                        lower_index};

}  // namespace

Node index_op(const Node& x, const std::vector<Index>& indices, const Site& site) {
  require_argument(indices.size() <= kMaxRank, kIndexOp, site, "it has {} indices, but can have at most {}",
                   indices.size(), kMaxRank);
  std::vector inputs{x};
  Shape kinds;
  Shape starts;
  Shape stops;
  Shape steps;
  for (const Index& index : indices) {
    const int64_t end = index.step > 0 ? kFar : -kFar;
    kinds.push_back(static_cast<int64_t>(index.kind));
    starts.push_back(index.start.value_or(-end));
    stops.push_back(index.stop.value_or(end));
    steps.push_back(index.step);
    if (index.kind == Index::Kind::Array) inputs.push_back(index.array);
  }
  return apply(kIndexOp, std::move(inputs), {{"kinds", kinds}, {"starts", starts}, {"stops", stops}, {"steps", steps}},
               site);
}

}  // namespace hetu
