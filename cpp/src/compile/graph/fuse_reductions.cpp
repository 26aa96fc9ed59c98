#include <algorithm>
#include <map>

#include "compile/passes.h"
#include "primitives/primitives.h"
#include "primitives/reduction.h"

namespace hetu {
namespace {

/// With fewer terms in each, the totals would cost as much as the tensor that is saved.
constexpr int64_t kLeastTerms = 16;

/// A tensor that is stored anyway is read again from the cache, unless it has about this many elements.
constexpr int64_t kUncachedElements = 1 << 17;

constexpr size_t kMostOutputs = 62;  // each has a bit

bool is_reduction(const Instruction& instruction) {
  return (instruction.is(kSum) || instruction.is(kMax)) && instruction.targets.empty();
}

/// Whether the device has the second of the two forms that `kFusedReduction` describes.
bool takes_any_terms(const Instruction& instruction) {
  return backend_for(instruction.origin.device).mixes_precisions(kFusedReduction);
}

bool can_end_in(const Instruction& fused, const Instruction& reduction) {
  if (!fused.is(kFused) && !fused.is(kFusedReduction)) return false;
  const Value terms = reduction.inputs[0];
  const Shape& totals = reduction.types[0].shape;
  if (!fused.targets.empty() || fused.inputs.empty() || fused.types.size() >= kMostOutputs ||
      terms.shape() != fused.inputs[0].shape() || totals.elements() == 0 ||
      terms.shape().elements() < kLeastTerms * totals.elements() ||
      !backend_for(fused.origin.device).has_kernel(kFusedReduction))
    return false;
  const DType dtype = fused.program->dtype;
  if (!takes_any_terms(fused)) return terms.dtype() == dtype;
  const auto fits = [&](const TensorType& type) { return type.shape == terms.shape() || type.shape == totals; };
  return (is_half(terms.dtype()) ? DType::Float32 : terms.dtype()) == dtype && std::ranges::all_of(fused.types, fits);
}

void read_half_precision(Graph& graph) {
  bool changed = false;
  for (Instruction* reduction : graph.order) {
    if ((!is_reduction(*reduction) && !reduction->is(kMoments)) || !takes_any_terms(*reduction)) continue;
    Value& terms = reduction->inputs[0];
    if (!terms.made_by(kCopy) || terms.dtype() != DType::Float32 || !is_half(terms.operand(0).dtype())) continue;
    terms = terms.operand(0);
    changed = true;
  }
  if (changed) remove_dead(graph);
}

size_t add_output(Instruction& fused, int value) {
  auto program = std::make_shared<Program>(*fused.program);
  program->outputs.push_back(value);
  fused.program = std::move(program);
  fused.types.emplace_back();
  return fused.types.size() - 1;
}

/// Lets `output` be what `reduction` makes of terms that are stored as `dtype`.
Value reduce_output(Instruction& fused, size_t output, const Instruction& reduction, DType dtype) {
  const auto with_bit = [&](std::string_view name, bool set) {
    const int64_t bits = fused.is(kFused) ? 0 : fused.attributes.integer(name);
    return Attributes::Entry(name, bits | (set ? int64_t{1} << output : 0));
  };
  fused.attributes = {with_bit("maxima", reduction.is(kMax)), with_bit("as_float16", dtype == DType::Float16),
                      with_bit("as_bfloat16", dtype == DType::BFloat16)};
  fused.primitive = &kFusedReduction;
  fused.types[output] = reduction.types[0];
  return fused.output(static_cast<int>(output));
}

}  // namespace

void fuse_reductions(Graph& graph) {
  read_half_precision(graph);
  std::vector<std::vector<int>> readers(graph.capacity());  // of each program's outputs
  for (const Instruction* instruction : graph.order) {
    if (instruction->is(kFused)) readers[instruction->index].resize(instruction->types.size());
    for (const Value input : instruction->inputs) {
      if (input.made_by(kFused)) ++readers[input.producer->index][static_cast<size_t>(input.output)];
    }
  }
  std::map<std::pair<size_t, int>, Instruction*> last_programs;  // that have read each value so far
  const auto join_producer = [&](const Instruction& reduction) -> Value {
    const Value terms = reduction.inputs[0];
    Instruction& fused = *terms.producer;
    if (!can_end_in(fused, reduction)) return {};
    auto output = static_cast<size_t>(terms.output);
    if (readers[fused.index][output] > 1) {
      // On a GPU the launch that is saved counts too.
      if (terms.shape().elements() < kUncachedElements && !takes_any_terms(fused)) return {};
      --readers[fused.index][output];
      output = add_output(fused, fused.program->outputs[output]);
    }
    return reduce_output(fused, output, reduction, terms.dtype());
  };
  const auto join_reader = [&](const Instruction& reduction) -> Value {
    const Value terms = reduction.inputs[0];
    const auto found = last_programs.find({terms.producer->index, terms.output});
    if (found == last_programs.end() || !can_end_in(*found->second, reduction)) return {};
    Instruction& fused = *found->second;
    const auto input = static_cast<int>(std::ranges::find(fused.inputs, terms) - fused.inputs.begin());
    return reduce_output(fused, add_output(fused, input), reduction, fused.program->dtype);
  };
  rewrite(graph, [&](Instruction& instruction) -> Value {
    if (instruction.is(kFused) && takes_any_terms(instruction)) {
      for (const Value input : instruction.inputs) last_programs[{input.producer->index, input.output}] = &instruction;
    }
    if (!is_reduction(instruction)) return {};
    const Value totals = join_producer(instruction);
    return totals ? totals : join_reader(instruction);
  });
}

}  // namespace hetu
