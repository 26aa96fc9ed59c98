#include "parallel/division.h"

#include <algorithm>
#include <utility>

#include "primitives/primitives.h"

namespace hetu {
namespace {

/// Ids as positions among `count` rows from `begin` on; the others become no row.
Value ids_within(Value ids, int64_t begin, int64_t count) {
  const Value place = cast(ids, DType::Float64) - static_cast<double>(begin);
  const Value none = fill_like(place, -1);
  const Value inside = less(none, place) * less(place, fill_like(place, static_cast<double>(count)));
  return cast(select(inside, place, none), DType::Int64);
}

}  // namespace

Division::Division(const Instruction& instruction)
    : instruction_(&instruction), labels_(instruction.primitive->sharding(instruction)) {}

const Shape& Division::shape_of(size_t operand) const {
  const size_t inputs = instruction_->inputs.size();
  return operand < inputs ? instruction_->inputs[operand].shape() : instruction_->types[operand - inputs].shape;
}

const Shape& Division::labels_of(size_t operand) const {
  const size_t inputs = labels_.inputs.size();
  return operand < inputs ? labels_.inputs[operand] : labels_.outputs[operand - inputs];
}

std::optional<Split> Division::place_cut(size_t operand, const Cut& cut) const {
  const Shape& shape = shape_of(operand);
  const Shape& labels = labels_of(operand);
  int64_t before = 1;
  for (int axis = 0; axis < shape.rank() && before > 0; before *= shape[axis++]) {
    if (labels[axis] != cut.axis || shape[axis] == 0) continue;
    Split split{axis, cut.outer, cut.units, cut.over};
    if (labels_.flattens && cut.outer % before != 0) continue;
    if (labels_.flattens) split.outer /= before;
    if (!labels_.blocks.empty()) split.outer *= shape[axis] / labels_.blocks[cut.axis];
    if (shape[axis] % (split.outer * split.units) == 0) return split;
  }
  return std::nullopt;
}

bool Division::cuts_rows_in_one_piece(const Cut& cut) const {
  return !cut.over.is_time() && cuts_.with(cut).enclosing_boxes().has(cut);
}

bool Division::cut(size_t operand, const Split& split) {
  const int64_t label = split.is_partial() ? AxisLabels::kWhole : labels_of(operand)[split.axis];
  const Shape& shape = shape_of(operand);
  if (label == AxisLabels::kWhole || shape.elements() == 0) return false;
  Cut cut{static_cast<int>(label), split.outer, split.units, split.over};
  if (labels_.flattens) cut.outer *= shape.slice(0, split.axis).elements();
  if (!labels_.blocks.empty()) {
    const int64_t blocks = shape[split.axis] / labels_.blocks[label];
    if (cut.outer % blocks != 0) return false;
    cut.outer /= blocks;
  }
  if (cuts_.has(cut)) return true;
  if (!cuts_.admits(cut) || (label == labels_.row_label && !cuts_rows_in_one_piece(cut))) return false;
  for (size_t other = 0; other < operand_count(); ++other) {
    const bool has_label = std::ranges::count(labels_of(other), label) > 0;
    // Each micro-batch would make that output again.
    const bool repeats = !has_label && split.over.is_time() && other >= labels_.inputs.size() && !labels_.sums;
    if (repeats || (has_label && !place_cut(other, cut))) return false;
  }
  cuts_ = cuts_.with(cut);
  return true;
}

bool Division::follow(size_t operand, const Sharding& sharding) {
  bool all = true;
  for (const Split& split : sharding.splits) all &= cut(operand, split);
  return all;
}

void Division::pass_terms(MeshAxis over) {
  std::erase_if(cuts_.splits, [&](const Cut& cut) { return !cut.over.is_apart_from(over); });
  cuts_ = cuts_.with(Split::terms(over));
}

void Division::uncut(MeshAxis over) {
  std::erase_if(cuts_.splits, [&](const Cut& cut) { return cut.over == over; });
}

bool Division::is_cut(MeshAxis over) const { return cuts_.along(over) != nullptr; }
bool Division::is_cut_in_time() const { return cuts_.in_time() != nullptr; }

std::optional<Split> Division::split_of(size_t operand, MeshAxis over) const {
  const Cut* cut = cuts_.along(over);
  if (cut == nullptr) return std::nullopt;
  const bool is_output = operand >= labels_.inputs.size();
  if (cut->is_partial()) {
    const bool has_terms = is_output || labels_.linear || std::cmp_equal(operand, labels_.linear_in);
    return has_terms ? std::optional(*cut) : std::nullopt;
  }
  const std::optional<Split> split = place_cut(operand, *cut);
  if (split || !is_output || !labels_.sums) return split;
  return Split::terms(over, labels_.maximum ? Split::kMaximum : Split::kSum);
}

Sharding Division::sharding_of(size_t operand, const Mesh& mesh) const {
  Sharding sharding{mesh};
  for (const Cut& cut : cuts_.splits) {
    if (const std::optional<Split> split = split_of(operand, cut.over)) sharding.splits.push_back(*split);
  }
  std::ranges::sort(sharding.splits);
  return sharding;
}

Value Division::emit_part(Graph& graph, int place, Values inputs) const {
  const Instruction& whole = *instruction_;
  std::vector<TensorType> types = whole.types;
  Attributes attributes = whole.attributes;
  if (!cuts_.splits.empty()) {
    for (int i = 0; i < std::ssize(types); ++i) {
      Shape& shape = types[static_cast<size_t>(i)].shape;
      shape = sharding_of(output_number(i), {}).shape_at(place, shape);
    }
  }
  if (labels_.attributes_of != nullptr && !cuts_.splits.empty()) {
    const Sharding output = sharding_of(output_number(0), {});
    const auto of_micro_batch = [&](int number) {
      return labels_.attributes_of(whole, {inputs, types, output.runs_at(place, whole.types[0].shape, number)});
    };
    attributes = of_micro_batch(0);
    const int64_t step = draws_in(of_micro_batch(1)).first - draws_in(attributes).first;
    if (step != 0) attributes.add({"draws_apart", step});
  }
  if (labels_.ids >= 0 && std::ranges::count(cuts_.splits, labels_.row_label, &Cut::axis) > 0) {
    const size_t table = labels_.ids == 0 ? output_number(0) : 0;
    Sharding rows = sharding_of(table, {});
    std::erase_if(rows.splits, [](const Split& split) { return split.axis != 0; });
    const Box box = rows.box_at(place, shape_of(table));
    Value& ids = inputs[static_cast<size_t>(labels_.ids)];
    ids = ids_within(ids, box.begin[0], box.size[0]);
  }
  const Value value = graph.emit(*whole.primitive, std::move(inputs), std::move(types), std::move(attributes));
  value.producer->body = whole.body;
  return value;
}

}  // namespace hetu
