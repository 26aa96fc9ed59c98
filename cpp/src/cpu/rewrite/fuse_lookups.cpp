#include "cpu/rewrite/fuse_lookups.h"

#include <algorithm>

#include "cpu/rewrite/fused_rows.h"
#include "primitives/along_axis.h"
#include "primitives/embedding.h"

namespace hetu {
namespace {

int64_t width_of_rows(Value table) { return table.shape().slice(1).elements(); }

/// `x` as `count` picks from a matrix. That is in half precision if `x` only widens its rows.
RowTerms picks_behind(Value x, int64_t count) {
  std::vector<DType> casts;
  for (x = behind_reshapes(x); x.made_by(kCopy); x = behind_reshapes(x.operand(0))) casts.push_back(x.dtype());
  if (x.made_by(kBroadcast) && casts.empty() && x.rank() == 3 && x.shape()[0] * x.shape()[1] == count &&
      x.operand(0).shape() == Shape{1, x.shape()[1], x.shape()[2]}) {
    const Value numbers = reshape(iota(x.graph(), x.shape()[1]), {1, x.shape()[1]});
    return {reshape(x.operand(0), x.shape().slice(1)), broadcast(numbers, x.shape().slice(0, 2)), {}};
  }
  if (!x.made_by(kGatherRows) || x.operand(1).shape().elements() != count || !works_on_cpu(*x.producer)) return {};
  Value matrix = reshape(x.operand(0), {x.operand(0).shape()[0], width_of_rows(x.operand(0))});
  if (is_half(x.dtype()) && casts == std::vector{DType::Float32}) casts.clear();
  if (!casts.empty() && matrix.shape()[0] > count) return {};
  for (; !casts.empty(); casts.pop_back()) matrix = cast(matrix, casts.back());
  return {matrix, x.operand(1), {}};
}

/// A number for each of the `count` rows of `factor`, if it only repeats those.
Value weights_behind(Value factor, int64_t count) {
  if (factor.shape().elements() == count) return reshape(factor, {count});
  if (!factor.made_by(kBroadcast)) return {};
  const Value given = factor.operand(0);
  for (int axis = 0; axis < factor.rank(); ++axis) {
    const Shape rows = factor.shape().slice(0, axis);
    if (rows.elements() == count && given.shape().slice(axis).elements() == 1)
      return reshape(broadcast(reshape(given, given.shape().slice(0, axis)), rows), {count});
  }
  return {};
}

/// Ids, and the attributes with which a kernel checks them.
struct Checked {
  Value ids;
  Attributes attributes;
  Origin origin;
};

Checked as_given(Value ids, int64_t extent) {
  return {ids, {{"rows", extent}, {"extent", extent}, {"ignores", true}, {"ignored", -1}}, ids.graph().origin};
}

/// `ids` as they were before `check`, where the kernel that reads them can take its place.
Checked before_check(Value ids, int64_t extent, const Primitive& check) {
  const Value checked = behind_reshapes(ids);
  if (!checked.made_by(check) || checked.operand(0).dtype() != DType::Int64) return as_given(ids, extent);
  const Attributes& attributes = checked.producer->attributes;
  const bool ignores_a_row = attributes.flag("ignores") && attributes.integer("ignored") >= 0;
  if (attributes.integer("rows") != extent || (ignores_a_row && &check != &kCheckIds)) return as_given(ids, extent);
  return {reshape(checked.operand(0), ids.shape()), attributes, checked.producer->origin};
}

Value emit_checking(const Primitive& primitive, Values inputs, const TensorType& type, const Checked& checked) {
  Graph& graph = checked.ids.graph();
  graph.origin = checked.origin;
  return graph.emit(primitive, std::move(inputs), {type}, checked.attributes);
}

Value sum_of_bags(const Instruction& scatter, const RowTerms& terms) {
  const Value bag_of = scatter.inputs[0];
  const int64_t count = bag_of.shape().elements();
  const int64_t bags = scatter.types[0].shape[0];
  if (!bag_of.made_by(kAssignBags) || bag_of.output != 1 || terms.sources != bag_of.sibling(0) ||
      bag_of.sibling(2).shape()[0] != bags || count > INT32_MAX)
    return {};
  const Value starts = scatter.graph->emit(kBagStarts, {bag_of.operand(1), bag_of.operand(2)},
                                           {{DType::Int32, {bags + 1}}}, {{"ids", count}});
  const Checked checked = before_check(bag_of.operand(0), terms.matrix.shape()[0], kCheckIds);
  Values inputs{terms.matrix, checked.ids, starts};
  if (terms.weights) inputs.push_back(terms.weights);
  return emit_checking(kSumBags, std::move(inputs), scatter.types[0], checked);
}

Shape lines_of(const Checked& indices) {
  return {indices.ids.shape()[0], indices.attributes.integer("rows"), indices.ids.shape()[2]};
}

Value gathered_along(Value x, const Checked& indices) {
  return emit_checking(kGatherAlong, {reshape(x, lines_of(indices)), indices.ids}, {x.dtype(), indices.ids.shape()},
                       indices);
}

/// None where many terms would go to a much larger result: sorting those takes less memory.
Value scattered_along(Value terms, const Checked& indices) {
  const Shape& shape = indices.ids.shape();
  if (shape[1] > kMostFloatTerms && lines_of(indices)[1] > 4 * shape[1]) return {};
  return emit_checking(kScatterAlong, {indices.ids, reshape(terms, shape)}, {terms.dtype(), lines_of(indices)},
                       indices);
}

/// The same ids for each line of [outer, extent, inner].
Checked for_all_lines(Value ids, const Shape& lines) {
  const int64_t count = ids.shape().elements();
  return as_given(broadcast(reshape(ids, {1, count, 1}), {lines[0], count, lines[2]}), lines[1]);
}

/// For a `kGatherRows` or `kScatterRows` of single elements.
Value along_element_ids(const Instruction& instruction) {
  const bool gathers = instruction.is(kGatherRows);
  const Value ids = instruction.inputs[gathers ? 1 : 0];
  if (!ids.made_by(kElementIds)) return {};
  const Shape& table = gathers ? instruction.inputs[0].shape() : instruction.types[0].shape;
  const Shape& shape = ids.operand(0).shape();
  const int64_t extent = ids.producer->attributes.integer("extent");
  if (table[0] != shape[0] * extent * shape[2] || table.elements() != table[0]) return {};
  const Checked indices = before_check(ids.operand(0), extent, kCheckIndices);
  return gathers ? gathered_along(instruction.inputs[0], indices) : scattered_along(instruction.inputs[1], indices);
}

bool swaps_first_axes(Value x) {
  if (!x.made_by(kTranspose)) return false;
  const Shape& permutation = x.producer->attributes.list("permutation");
  return permutation == Shape{1, 0} || permutation == Shape{1, 0, 2};
}

/// For rows that are picked or added between two transpositions, each of which would be a copy.
Value along_second_axis(Value result) {
  const Value rows = result.operand(0);
  const bool gathers = rows.made_by(kGatherRows);
  if ((!gathers && !rows.made_by(kScatterRows)) || !works_on_cpu(*rows.producer)) return {};
  const Value ids = rows.operand(gathers ? 1 : 0);
  const Value swapped = rows.operand(gathers ? 0 : 1);
  if (rows.producer->inputs.size() != 2 || ids.rank() != 1 || !swaps_first_axes(swapped)) return {};
  const Value x = swapped.operand(0);
  if (behind_reshapes(x).made_by(kTranspose)) return {};
  result.graph().origin = rows.producer->origin;
  const Checked indices = for_all_lines(ids, lines_along(gathers ? x.shape() : result.shape(), 1));
  return gathers ? gathered_along(x, indices) : scattered_along(x, indices);
}

/// For a `kScatterRows` or a `kMergeRows`. The latter keeps its place.
Value sum_of_terms(Instruction& sum) {
  constexpr int64_t kLeastSortedWidth = 16;
  const Value ids = sum.inputs[0];
  const TensorType& type = sum.types[0];
  const int64_t count = ids.shape().elements();
  const RowTerms terms = terms_behind(sum.inputs[1], count);
  if (const Value bags = terms.matrix && sum.is(kScatterRows) ? sum_of_bags(sum, terms) : Value{}) return bags;
  if (terms.matrix && terms.matrix.dtype() == sum.inputs[1].dtype()) {
    sum.inputs[1] = terms.matrix;
    terms.add_to(sum.inputs, sum.attributes);
    return {};
  }
  // Adding each term to the result costs less than sorting them, if they are narrow or few.
  const int64_t width = sum.inputs[1].shape().elements() / count;
  const bool is_small = (count + type.shape[0]) * width <= 4 * kMostFloatTerms;
  if (!sum.is(kScatterRows) || (width >= kLeastSortedWidth && !is_small)) return {};
  return scattered_along(sum.inputs[1], for_all_lines(ids, {1, type.shape[0], width}));
}

/// For the `kSum` of each row of a product of two lookups that nothing else reads, as the gradient of a bag's weights
/// is.
Value dot_of_rows(const Instruction& sum, const std::vector<int>& uses) {
  const Value product = sum.inputs[0];
  const auto is_read_once = [&](Value x) { return x.producer->index < uses.size() && uses[x.producer->index] == 1; };
  const auto is_own_lookup = [&](Value x) { return x.made_by(kGatherRows) && x.rank() > 1 && is_read_once(x); };
  if (!computes(product, Elementwise::Mul) || !is_floating(product.dtype()) || !is_read_once(product) ||
      !std::ranges::all_of(product.producer->inputs, is_own_lookup))
    return {};
  Values inputs;
  for (const Value rows : product.producer->inputs) {
    const Shape& ids = rows.operand(1).shape();
    if (sum.types[0].shape != ids.followed_by(Shape::filled(rows.rank() - ids.rank(), 1))) return {};
    inputs.insert(inputs.end(), {rows.operand(0), rows.operand(1)});
  }
  return sum.graph->emit(kDotRows, std::move(inputs), sum.types);
}

}  // namespace

void RowTerms::add_to(Values& inputs, Attributes& attributes) const {
  attributes.add({"sources", inputs.size()});
  inputs.push_back(sources);
  if (!weights) return;
  attributes.add({"weights", inputs.size()});
  inputs.push_back(weights);
}

RowTerms terms_behind(Value rows, int64_t count) {
  const Value product = behind_reshapes(rows);
  if (!computes(product, Elementwise::Mul)) return picks_behind(rows, count);
  for (const size_t side : {0, 1}) {
    RowTerms terms = picks_behind(product.operand(side), count);
    if (terms.matrix) terms.weights = weights_behind(product.operand(1 - side), count);
    if (terms.weights) return terms;
  }
  return {};
}

void fuse_lookups(Graph& graph) {
  const auto replace = [&](const auto& find) {
    rewrite(graph, [&](Instruction& instruction) {
      const Value found = find(instruction);
      return found ? reshape(found, instruction.types[0].shape) : found;
    });
    remove_dead(graph);
  };
  const auto moves_rows = [](const Instruction* instruction) {
    return (instruction->is(kGatherRows) || instruction->is(kScatterRows) || instruction->is(kMergeRows)) &&
           works_on_cpu(*instruction);
  };
  if (std::ranges::none_of(graph.order, moves_rows)) return;
  std::vector<int> uses = count_uses(graph);
  replace([&](Instruction& instruction) -> Value {
    if (moves_rows(&instruction) && !instruction.is(kMergeRows)) return along_element_ids(instruction);
    if (!instruction.is(kTranspose) || !swaps_first_axes(instruction.output())) return {};
    const size_t rows = instruction.inputs[0].producer->index;
    return rows < uses.size() && uses[rows] == 1 ? along_second_axis(instruction.output()) : Value{};
  });
  replace([&](Instruction& instruction) {
    return moves_rows(&instruction) && !instruction.is(kGatherRows) ? sum_of_terms(instruction) : Value{};
  });
  uses = count_uses(graph);
  replace([&](const Instruction& sum) { return sum.is(kSum) && works_on_cpu(sum) ? dot_of_rows(sum, uses) : Value{}; });
}

}  // namespace hetu
