#include "primitives/along_axis.h"

#include <algorithm>
#include <utility>

#include "primitives/evaluation.h"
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
  require_shape(std::ranges::equal(section.size, shape, may_fit),
                "the indices {} may be larger than the shape {} only along axis {}", indices, shape, axis);
  return section;
}

Value element_ids(Value indices, int axis, int64_t extent) {
  const Shape& shape = indices.shape();
  return emit(kElementIds, {reshape(indices, lines_along(shape, axis))}, {shape.count()}, {{"extent", extent}});
}

/// If the checked `indices` only repeat after `axis`, as they do to pick whole rows: those before they were repeated.
Value row_indices(Value indices, int axis) {
  if (!indices.made_by(kCheckIndices) || !indices.operand(0).made_by(kBroadcast) || !indices.shape().is_known())
    return {};
  const Value given = indices.operand(0).operand(0);
  if (given.shape() != indices.shape().slice(0, axis + 1).followed_by(Shape::filled(given.rank() - axis - 1, 1)))
    return {};
  return given.graph().emit(kCheckIndices, {given}, {{DType::Int64, given.shape()}}, indices.producer->attributes);
}

/// One element to a row. It is never `shape` itself, so the reshape keeps the gradient from counting as row-sparse.
Shape as_table(const Shape& shape) { return shape.rank() == 1 ? Shape{shape[0], 1} : Shape{shape.count()}; }

}  // namespace

const Primitive kCheckIds{"check_ids",  PrimitiveKind::Kernel,   no_gradient, pointwise,
                          kMemoryBound, PrecisionClass::Follows, kOutOfPlace, {.explain_fault = explain_bad_id}};
const Primitive kCheckIndices{
    "check_indices", PrimitiveKind::Kernel,
    no_gradient,     pointwise,
    kMemoryBound,    PrecisionClass::Follows,
    kOutOfPlace,     {.explain_fault = explain_bad_index, .evaluate = evaluate_check_indices}};
const Primitive kCheckNaturals{
    "check_naturals", PrimitiveKind::Kernel,   no_gradient, pointwise,
    kMemoryBound,     PrecisionClass::Follows, kOutOfPlace, {.explain_fault = explain_unnatural}};
const Primitive kElementIds{"element_ids", PrimitiveKind::Kernel,   no_gradient, unsharded,
                            kMemoryBound,  PrecisionClass::Follows, kOutOfPlace};
const Primitive kIota{"iota",       PrimitiveKind::Kernel,   no_gradient, unsharded,
                      kMemoryBound, PrecisionClass::Follows, kOutOfPlace, {.evaluate = evaluate_iota}};

Value iota(Graph& graph, int64_t count, DType dtype) {
  return cast(graph.emit(kIota, {}, {{DType::Int64, {count}}}), dtype);
}

int64_t exact_ids(DType dtype) { return is_floating(dtype) ? int64_t{1} << info_of(dtype).digits : INT64_MAX; }

Value check_range(const Primitive& primitive, Value ids, int64_t extent, std::optional<int64_t> ignored) {
  return ids.graph().emit(primitive, {ids}, {{DType::Int64, ids.shape()}},
                          {{"rows", Size(extent).known() ? std::min(extent, exact_ids(ids.dtype())) : INT64_MAX},
                           {"extent", extent},
                           {"ignores", ignored.has_value()},
                           {"ignored", ignored.value_or(0)}});
}

Value checked_indices(Value indices, int64_t extent, std::optional<int64_t> ignored) {
  require(extent != 0 || may_equal(indices.count(), 0), ErrorKind::Index, "no index is in range: the axis is empty");
  return check_range(kCheckIndices, indices, extent, ignored);
}

Value checked_naturals(Value x) { return check_range(kCheckNaturals, x, INT64_MAX, {}); }

Shape lines_along(const Shape& shape, int axis) {
  return {shape.slice(0, axis).count(), shape[axis], shape.slice(axis + 1).count()};
}

Value gather_along(Value x, int axis, Value indices) {
  const Value part = slice(x, reach_of(x.shape(), axis, indices));
  if (const Value rows = part.shape().is_known() ? row_indices(indices, axis) : Value{}) {
    // By way of three axes, so that the gradient never counts as row-sparse.
    const Shape lines = lines_along(part.shape(), axis);
    const Value table = reshape(reshape(part, lines), {lines[0] * lines[1], lines[2]});
    return reshape(gather_rows(table, element_ids(rows, axis, lines[1])), indices.shape());
  }
  const Value picked = gather_rows(reshape(part, as_table(part.shape())), element_ids(indices, axis, x.shape()[axis]));
  return reshape(picked, indices.shape());
}

Value scatter_along(const Shape& shape, int axis, Value indices, Value values) {
  require_shape(may_match(values.shape(), indices.shape()), "the values {} must have the shape of the indices {}",
                values, indices);
  const Section section = reach_of(shape, axis, indices);
  const Value ids = element_ids(indices, axis, shape[axis]);
  const auto add_up = [&](Value terms) {
    return reshape(scatter_rows(ids, reshape(terms, as_table(terms.shape())), as_table(section.size)), section.size);
  };
  return embed(is_floating(values.dtype()) ? add_up(values) : summed_exactly(values, add_up), section, shape);
}

Value positions(Value indices, Size extent) {
  const Value given = promote(indices, DType::Int64);
  const bool checked = std::exchange(given.graph().checks_integers, false);
  // One that is out of range stays as it is, for the error to name.
  const Value from_start =
      given + (extent.known() ? fill_like(given, int64_t{extent}) : stand_in(given.graph(), given.type()));
  const Value zero = fill_like(given, 0);
  const Value counted = select(less(given, zero) * less_equal(zero, from_start), from_start, given);
  given.graph().checks_integers = checked;
  return checked_indices(counted, extent);
}

Value take(Value x, int axis, Value ids) {
  Shape shape = x.shape();
  shape[axis] = ids.shape()[0];
  const Value rows = transpose(reshape(x, lines_along(x.shape(), axis)), {1, 0, 2});
  return reshape(transpose(gather_rows(rows, ids), {1, 0, 2}), shape);
}

}  // namespace hetu
