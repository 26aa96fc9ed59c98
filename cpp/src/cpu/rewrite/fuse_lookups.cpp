#include "cpu/rewrite/fuse_lookups.h"

#include <algorithm>

#include "cpu/rewrite/fused_rows.h"
#include "graph/control_primitives.h"
#include "primitives/along_axis.h"
#include "primitives/tables/embedding.h"

namespace hetu {
namespace {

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
  const bool is_own = terms.sources == bag_of.sibling(0);
  // What pulls a served table's rows numbers the ids anew, and keeps their -1.
  const bool is_renumbered = terms.sources.made_by(kHostCall) && terms.matrix.producer == terms.sources.producer;
  if (!bag_of.made_by(kAssignBags) || bag_of.output != 1 || (!is_own && !is_renumbered) ||
      bag_of.sibling(2).shape()[0] != bags || count > INT32_MAX)
    return {};
  const Value starts = scatter.graph->emit(kBagStarts, {bag_of.operand(1), bag_of.operand(2)},
                                           {{DType::Int32, {bags + 1}}}, {{"ids", count}});
  const Checked checked = before_check(is_own ? bag_of.operand(0) : terms.sources, terms.matrix.shape()[0], kCheckIds);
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
