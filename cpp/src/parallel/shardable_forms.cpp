#include "parallel/shardable_forms.h"

#include "graph/rewrite.h"
#include "primitives/along_axis.h"
#include "primitives/attention.h"
#include "primitives/loss.h"
#include "primitives/reduction.h"

namespace hetu {
namespace {

// The places of a `kElementIds` count through the whole tensor. These two take its indices, so that each worker counts
// within its own lines. Their first axes are all made of those lines.

Value places_in_lines(Value indices, const Attributes& attributes) {
  return emit(kElementIds, {indices}, {indices.count()}, {{"extent", attributes.integer("extent")}});
}

Values gather_by_places(const Values& inputs, const Attributes& attributes) {
  return {gather_rows(inputs[1], places_in_lines(inputs[0], attributes))};
}

Values scatter_by_places(const Values& inputs, const Attributes& attributes) {
  Shape table = inputs[1].shape();
  table[0] = inputs[0].shape()[0] * attributes.integer("extent") * inputs[0].shape()[2];
  return {scatter_rows(places_in_lines(inputs[0], attributes), inputs[1], table)};
}

const Primitive kGatherInLines{
    "gather_in_lines", PrimitiveKind::Kernel,   kNoGradientRule, first_axis,
    kMemoryBound,      PrecisionClass::Follows, kOutOfPlace,     {.decompose = gather_by_places}};
const Primitive kScatterInLines{
    "scatter_in_lines", PrimitiveKind::Kernel, kNoGradientRule, first_axis,
    kMemoryBound,       PrecisionClass::Full,  kOutOfPlace,     {.decompose = scatter_by_places}};

void index_within_lines(Instruction& instruction) {
  const bool gathers = instruction.is(kGatherRows);
  if (!gathers && !instruction.is(kScatterRows)) return;
  const Value places = instruction.inputs[gathers ? 1 : 0];
  if (!places.made_by(kElementIds)) return;
  instruction.primitive = gathers ? &kGatherInLines : &kScatterInLines;
  instruction.inputs = {places.operand(0), instruction.inputs[gathers ? 0 : 1]};
  instruction.attributes = places.producer->attributes;
}

}  // namespace

void use_shardable_forms(Graph& graph, const Strategy& strategy) {
  const Parallel& degrees = strategy.degrees;
  const bool splits_rows = strategy.all.size() > degrees.tensor || degrees.micro_batches > 1;
  remove_dead(graph);
  spell_out(graph, [&](const Instruction* each) {
    if (each->is(kAttentionMaskGradient)) return true;
    if (each->is(kBatchNorm) || each->is(kBatchNormGradient)) return splits_rows;
    if (each->is(kMoments)) return each->attributes.list("axes").rank() > 0 && each->attributes.list("axes")[0] == 0;
    return degrees.tensor > 1 && (each->is(kSoftmaxTerms) || each->is(kSoftmaxTermsGradient) || each->is(kLogSoftmax) ||
                                  each->is(kLogSoftmaxGradient));
  });
  for (Instruction* instruction : graph.order) index_within_lines(*instruction);
  remove_dead(graph);
}

}  // namespace hetu
