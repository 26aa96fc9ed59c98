#include "primitives/section.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "primitives/evaluation.h"

namespace hetu {
namespace {

Section box_of(const Attributes& attributes, Value smaller) {
  Section section(smaller.shape());
  section.begin = attributes.list("begin");
  section.step = attributes.list("step");
  return section;
}

Section box_of(Value embedded) { return box_of(embedded.producer->attributes, embedded.operand(0)); }

Attributes attributes_of_section(const Instruction& whole, const Part& part) {
  Shape begin = whole.attributes.list("begin");
  for (int axis = 0; axis < begin.rank(); ++axis) {
    const int64_t extent = whole.types[0].shape[axis];
    if (extent > 0) begin[axis] = begin[axis] * part.types[0].shape[axis] / extent;
  }
  Attributes attributes = whole.attributes;
  attributes.set({"begin", begin});
  return attributes;
}

// So the thirds of a packed projection can each be cut by heads.
AxisLabels labels_in_blocks(const Instruction& instruction, const Shape& begin) {
  AxisLabels labels = pointwise(instruction);
  labels.blocks = instruction.types[0].shape;
  for (int axis = 0; axis < begin.rank(); ++axis) {
    int64_t& block = labels.blocks[axis] = std::gcd(labels.blocks[axis], begin[axis]);
    for (const Value input : instruction.inputs) block = std::gcd(block, input.shape()[axis]);
  }
  return labels;
}

AxisLabels labels_of_section(const Instruction& instruction) {
  AxisLabels labels = labels_in_blocks(instruction, instruction.attributes.list("begin"));
  for (int axis = 0; axis < labels.blocks.rank(); ++axis) {
    if (instruction.attributes.list("step")[axis] != 1) labels.blocks[axis] = 1;
  }
  labels.attributes_of = attributes_of_section;
  return labels;
}

AxisLabels labels_of_concat(const Instruction& instruction) {
  return labels_in_blocks(instruction, Shape::filled(instruction.types[0].shape.rank(), 0));
}

Values gradient_of_slice(const Backward& op) {
  return Values{embed(op.gradient, box_of(op.attributes, op.output), op[0].shape())};
}

Values gradient_of_embed(const Backward& op) { return Values{slice(op.gradient, box_of(op.attributes, op[0]))}; }

Values gradient_of_concat(const Backward& op) {
  const auto axis = static_cast<int>(op.attributes.integer("axis"));
  Values gradients;
  int64_t begin = 0;
  for (const Value part : op.inputs) {
    gradients.push_back(slice_axis(op.gradient, axis, begin, part.shape()[axis]));
    begin += part.shape()[axis];
  }
  return gradients;
}

}  // namespace

const Primitive kSlice{"slice",      PrimitiveKind::View,     gradient_of_slice, labels_of_section,
                       kMemoryBound, PrecisionClass::Follows, kOutOfPlace,       {.evaluate = evaluate_slice}};

const Primitive kEmbed{"embed",      PrimitiveKind::Partial,  gradient_of_embed, labels_of_section,
                       kMemoryBound, PrecisionClass::Follows, kOutOfPlace,       {.evaluate = evaluate_embed}};

const Primitive kConcat{"concat",     PrimitiveKind::Kernel,   gradient_of_concat, labels_of_concat,
                        kMemoryBound, PrecisionClass::Follows, kOutOfPlace,        {.evaluate = evaluate_concat}};

void Section::narrow(int axis, int64_t start, int64_t stop, int64_t stride) {
  const int64_t extent = std::exchange(size[axis], kUnknownSize);
  if (!Shape{extent, start, stop}.is_known()) return;
  const auto clipped = [&](int64_t position) {
    const int64_t lowest = stride > 0 ? 0 : -1;
    return std::clamp(position < 0 ? position + extent : position, lowest, extent + lowest);
  };
  const int64_t distance = stride > 0 ? clipped(stop) - clipped(start) : clipped(start) - clipped(stop);
  size[axis] = distance > 0 ? (distance - 1) / std::abs(std::clamp(stride, -kFar, kFar)) + 1 : 0;
  begin[axis] = distance > 0 ? clipped(start) : 0;
  step[axis] = size[axis] > 1 ? stride : 1;
}

Value slice(Value x, const Section& section) {
  if (section.size == x.shape() && section.step == Shape::filled(x.rank(), 1)) return x;
  return emit(kSlice, {x}, section.size, {{"begin", section.begin}, {"step", section.step}});
}

Value embed(Value x, const Section& section, const Shape& whole, const Scalar& fill) {
  if (whole == x.shape() && section.step == Shape::filled(x.rank(), 1)) return x;
  return emit(kEmbed, {x}, whole, {{"begin", section.begin}, {"step", section.step}, {"fill", fill}});
}

Value slice_axis(Value x, int axis, int64_t begin, int64_t size, int64_t step) {
  Section section(x.shape());
  section.begin[axis] = begin;
  section.size[axis] = size;
  section.step[axis] = step;
  return slice(x, section);
}

Value concat(const Values& parts, int axis) {
  Shape shape = parts.front().shape();
  shape[axis] = 0;
  for (const Value part : parts) {
    Shape others = part.shape();
    if (others.rank() == shape.rank()) others[axis] = shape[axis];
    require_shape(may_match(others, shape), "cannot join {} and {} along axis {}. Their other sizes must be equal",
                  parts.front(), part, axis);
    shape = refined(shape, others);
    shape[axis] = shape[axis] + part.size(axis);
  }
  return parts.size() == 1 ? parts.front() : emit(kConcat, parts, shape, {{"axis", axis}});
}

Value join_embeds(const Values& embeds) {
  const Shape& whole = embeds.front().shape();
  const Shape& first = embeds.front().operand(0).shape();
  const auto axis = static_cast<int>(std::ranges::mismatch(first, whole).in1 - first.begin());
  if (axis == whole.rank()) return {};

  Values sorted = embeds;
  std::ranges::sort(sorted, {}, [axis](Value term) { return box_of(term).begin[axis]; });
  Values parts;
  Section expected(whole);
  for (const Value term : sorted) {
    const Section section = box_of(term);
    expected.size[axis] = section.size[axis];
    if (section.begin != expected.begin || section.size != expected.size || section.step != expected.step) return {};
    expected.begin[axis] += section.size[axis];
    parts.push_back(term.operand(0));
  }
  return expected.begin[axis] == whole[axis] ? concat(parts, axis) : Value{};
}

}  // namespace hetu
