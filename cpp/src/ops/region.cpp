#include "ops/region.h"

#include <algorithm>

namespace hetu {
namespace {

Region region_of(const Attributes& attributes, Value smaller) {
  Region region(smaller.shape());
  region.begin = attributes.list("begin");
  region.step = attributes.list("step");
  return region;
}

Region region_of(Value embedded) { return region_of(embedded.producer->attributes, embedded.operand(0)); }

}  // namespace

const Primitive kSlice{"slice", PrimitiveKind::View, [](const Backward& op) {
  return Values{embed(op.gradient, region_of(op.attributes, op.output), op[0].shape())};
}};

const Primitive kEmbed{"embed", PrimitiveKind::Partial,
                       [](const Backward& op) { return Values{slice(op.gradient, region_of(op.attributes, op[0]))}; }};

const Primitive kConcat{"concat", PrimitiveKind::Kernel, [](const Backward& op) {
  const auto axis = static_cast<int>(op.attributes.integer("axis"));
  Values gradients;
  int64_t begin = 0;
  for (const Value part : op.inputs) {
    gradients.push_back(slice_axis(op.gradient, axis, begin, part.shape()[axis]));
    begin += part.shape()[axis];
  }
  return gradients;
}};

Value slice(Value x, const Region& region) {
  if (region.size == x.shape() && region.step == Shape::filled(x.rank(), 1)) return x;
  return emit(kSlice, {x}, region.size, {{"begin", region.begin}, {"step", region.step}});
}

Value embed(Value x, const Region& region, const Shape& whole, double fill) {
  if (whole == x.shape() && region.step == Shape::filled(x.rank(), 1)) return x;
  return emit(kEmbed, {x}, whole, {{"begin", region.begin}, {"step", region.step}, {"fill", fill}});
}

Value slice_axis(Value x, int axis, int64_t begin, int64_t size, int64_t step) {
  Region region(x.shape());
  region.begin[axis] = begin;
  region.size[axis] = size;
  region.step[axis] = step;
  return slice(x, region);
}

Value concat(const Values& parts, int axis) {
  Shape shape = parts.front().shape();
  shape[axis] = 0;
  for (const Value part : parts) {
    Shape others = part.shape();
    if (others.rank() == shape.rank()) others[axis] = shape[axis];
    require_shape(others == shape, "cannot join {} and {} along axis {}. Their other sizes must be equal",
                  parts.front(), part, axis);
    shape[axis] += part.shape()[axis];
  }
  return parts.size() == 1 ? parts.front() : emit(kConcat, parts, shape, {{"axis", axis}});
}

Value join_embeds(const Values& embeds) {
  const Shape& whole = embeds.front().shape();
  const Shape& first = embeds.front().operand(0).shape();
  const auto axis = static_cast<int>(std::ranges::mismatch(first, whole).in1 - first.begin());
  if (axis == whole.rank()) return {};

  Values sorted = embeds;
  std::ranges::sort(sorted, {}, [axis](Value term) { return region_of(term).begin[axis]; });
  Values parts;
  Region expected(whole);
  for (const Value term : sorted) {
    const Region region = region_of(term);
    expected.size[axis] = region.size[axis];
    if (region.begin != expected.begin || region.size != expected.size || region.step != expected.step) return {};
    expected.begin[axis] += region.size[axis];
    parts.push_back(term.operand(0));
  }
  return expected.begin[axis] == whole[axis] ? concat(parts, axis) : Value{};
}

}  // namespace hetu
