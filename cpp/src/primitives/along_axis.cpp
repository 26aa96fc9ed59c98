#include "primitives/along_axis.h"

#include <algorithm>

#include "primitives/section.h"

namespace hetu {
namespace {

Error explain_range(std::string_view noun, std::string_view pattern, int64_t extent, int64_t id) {
  if (id >= 0 && id < extent) {
    return {ErrorKind::Index,
            message("the {} {} is a float too large to be exact, and may stand for another. Give them as integers",
                    noun, id)};
  }
  return {ErrorKind::Index, message(pattern, id == kFaultyNumber ? "nan" : std::to_string(id), extent, extent - 1)};
}

Error explain_bad_id(const Attributes& attributes, int64_t id) {
  return explain_range("id", "the id {} is out of range. The table has {} rows, so ids run from 0 to {}",
                       attributes.integer("extent"), id);
}

Error explain_bad_index(const Attributes& attributes, int64_t index) {
  return explain_range("index",
                       "the index {} is out of range. There are {} to choose from, so indices run from 0 to {}",
                       attributes.integer("extent"), index);
}

Error explain_unnatural(const Attributes& /*attributes*/, int64_t number) {
  if (number >= 0) return {ErrorKind::Index, message("{} is a float too large to be exact. Give integers", number)};
  return {ErrorKind::Index, message("got {}, where a number from 0 up is needed",
                                    number == kFaultyNumber ? "nan" : std::to_string(number))};
}

/// The part of a tensor of `shape` that `indices` along `axis` can reach.
Section reach_of(const Shape& shape, int axis, Value indices) {
  require_shape(indices.rank() == shape.rank(), "the indices {} need as many axes as the shape {}", indices, shape);
  Section section(indices.shape());
  section.size[axis] = shape[axis];
  require_shape(std::ranges::equal(section.size, shape, std::less_equal{}),
                "the indices {} may be larger than the shape {} only along axis {}", indices, shape, axis);
  return section;
}

Value element_ids(Value indices, int axis, int64_t extent) {
  const Shape& shape = indices.shape();
  return emit(kElementIds, {reshape(indices, lines_along(shape, axis))}, {shape.elements()}, {{"extent", extent}});
}

/// One element to a row. It is never `shape` itself, so the reshape keeps the gradient from counting as row-sparse.
Shape as_table(const Shape& shape) { return shape.rank() == 1 ? Shape{shape[0], 1} : Shape{shape.elements()}; }

}  // namespace

const Primitive kCheckIds{.name = "check_ids", .gradient = no_gradient, .explain_fault = explain_bad_id};
const Primitive kCheckIndices{.name = "check_indices", .gradient = no_gradient, .explain_fault = explain_bad_index};
const Primitive kCheckNaturals{.name = "check_naturals", .gradient = no_gradient, .explain_fault = explain_unnatural};
const Primitive kElementIds{"element_ids", PrimitiveKind::Kernel, no_gradient};
const Primitive kIota{"iota", PrimitiveKind::Kernel, no_gradient};

Value iota(Graph& graph, int64_t count, DType dtype) {
  return cast(graph.emit(kIota, {}, {{DType::Int64, {count}}}), dtype);
}

int64_t exact_ids(DType dtype) {
  switch (dtype) {
    case DType::Float64: return int64_t{1} << 53;
    case DType::Float32: return int64_t{1} << 24;
    case DType::Float16: return int64_t{1} << 11;
    case DType::BFloat16: return int64_t{1} << 8;
    default: return INT64_MAX;
  }
}

Value check_range(const Primitive& primitive, Value ids, int64_t extent, std::optional<int64_t> ignored) {
  return ids.graph().emit(primitive, {ids}, {{DType::Int64, ids.shape()}},
                          {{"rows", std::min(extent, exact_ids(ids.dtype()))},
                           {"extent", extent},
                           {"ignores", ignored.has_value()},
                           {"ignored", ignored.value_or(0)}});
}

Value checked_indices(Value indices, int64_t extent, std::optional<int64_t> ignored) {
  require(extent > 0 || indices.shape().elements() == 0, ErrorKind::Index, "no index is in range: the axis is empty");
  return check_range(kCheckIndices, indices, extent, ignored);
}

Value checked_naturals(Value x) { return check_range(kCheckNaturals, x, INT64_MAX, {}); }

Shape lines_along(const Shape& shape, int axis) {
  return {shape.slice(0, axis).elements(), shape[axis], shape.slice(axis + 1).elements()};
}

Value gather_along(Value x, int axis, Value indices) {
  const Value part = slice(x, reach_of(x.shape(), axis, indices));
  const Value picked = gather_rows(reshape(part, as_table(part.shape())), element_ids(indices, axis, x.shape()[axis]));
  return reshape(picked, indices.shape());
}

Value scatter_along(const Shape& shape, int axis, Value indices, Value values) {
  require_shape(values.shape() == indices.shape(), "the values {} must have the shape of the indices {}", values,
                indices);
  const Section section = reach_of(shape, axis, indices);
  const Value rows = reshape(values, as_table(values.shape()));
  const Value sums = scatter_rows(element_ids(indices, axis, shape[axis]), rows, as_table(section.size));
  return embed(reshape(sums, section.size), section, shape);
}

}  // namespace hetu
