#include <algorithm>
#include <map>
#include <set>

#include "core/parallel.h"
#include "cpu/rewrite/packed_matrix.h"
#include "cpu/rewrite/rewrites.h"
#include "graph/ordering.h"
#include "primitives/fused_matmul.h"
#include "primitives/primitives.h"

namespace hetu {
namespace {

// With more rows, packing is too small a part of a product to be worth the memory.
constexpr int64_t kMostRows = 512;

// A backward pass needs a frozen weight's transpose packed too, and both copies would stay beside the weight.
constexpr int64_t kMostRowsInTraining = 128;

// So small a matrix stays in the first-level cache however it lies.
constexpr int64_t kSmallSize = 4096;

// A product packs behind its arithmetic, so a step for that pays only if it serves a few.
constexpr int kFewestReaders = 4;

Value pack_matrix(Value b) {
  constexpr int64_t kWidestPanel = 64;
  // Terms in bf16 are packed in pairs.
  return emit(kPackMatrix, {b}, {ceil_div(b.shape()[1], kWidestPanel) * kWidestPanel, ceil_div(b.shape()[0], 2) * 2});
}

bool is_own_product(const Instruction& instruction) {
  return instruction.is(kMatmul) && instruction.origin.device.is_cpu() && instruction.types[0].dtype == DType::Float32;
}

/// The kernel widens what it packs, so a factor in half precision needs no float32 copy.
void read_half_factors(Graph& graph) {
  std::vector<Value> narrow(graph.capacity());  // for a widening cast and its views, the same without the cast
  const auto narrow_of = [&](Value value) { return narrow[value.producer->index]; };
  rewrite(graph, [&](Instruction& instruction) {
    if (instruction.inputs.empty() || !instruction.targets.empty()) return Value{};
    const Value input = instruction.inputs[0];
    if (instruction.is(kCopy) && is_half(input.dtype()) && instruction.types[0].dtype == DType::Float32 &&
        input.producer->origin.device.is_cpu()) {
      narrow[instruction.index] = input;
    } else if (instruction.primitive->kind == PrimitiveKind::View && !instruction.is(kFullPrecision) &&
               narrow_of(input)) {
      narrow[instruction.index] =
          emit(*instruction.primitive, {narrow_of(input)}, instruction.types[0].shape, instruction.attributes);
    } else if (is_own_product(instruction)) {
      for (Value& factor : std::span(instruction.inputs).first(2))
        factor = narrow_of(factor) ? narrow_of(factor) : factor;
    }
    return Value{};
  });
  if (std::ranges::any_of(narrow, [](Value value) { return static_cast<bool>(value); })) remove_dead(graph);
}

bool gains_from_packing(const Instruction& instruction) {
  if (!is_own_product(instruction)) return false;
  const FusedMatmul product(instruction);
  const Shape& shape = product.type.shape;
  return !product.sums_b && shape.rank() == 2 && shape[0] > 1 && shape[0] <= kMostRows && shape[1] > 1 &&
         product.b.shape().elements() > kSmallSize;
}

}  // namespace

const Primitive kPackMatrix{"pack_matrix", PrimitiveKind::Kernel, kNoGradientRule, unsharded,
                            kMemoryBound,  PrecisionClass::Packs, kOutOfPlace,     {.factors = 1}};

void pack_weights(Graph& graph) {
  read_half_factors(graph);
  struct Operand {
    std::set<const NodeData*> readers;  // The micro-batches of one node would keep it for the whole step.
    Value packed;
  };
  std::map<std::pair<size_t, int>, Operand> operands;
  const auto operand_of = [&](const Instruction& product) -> Operand& {
    return operands[{product.inputs[1].producer->index, product.inputs[1].output}];
  };
  std::set<StateKey> written;
  const bool trains = std::ranges::count(graph.order, Phase::Backward, &Instruction::phase) > 0;
  for (const Instruction* instruction : graph.order) {
    if (gains_from_packing(*instruction)) operand_of(*instruction).readers.insert(instruction->origin.node);
    for (const Value target : instruction->targets) {
      if (target) written.insert(key_of(*target.producer));
    }
  }
  rewrite(graph, [&](Instruction& instruction) {
    if (!gains_from_packing(instruction)) return Value{};
    FusedMatmul product(instruction);
    Operand& operand = operand_of(instruction);
    const Value weight = under_views(product.b);
    // `hoist_invariants` then packs it once for many runs.
    const bool is_invariant = weight.made_by(kState) && !written.contains(key_of(*weight.producer));
    const bool is_kept = is_invariant && (!trains || product.type.shape[0] <= kMostRowsInTraining);
    if (!is_kept && std::ssize(operand.readers) < kFewestReaders) return Value{};
    if (!operand.packed) operand.packed = pack_matrix(product.b);
    product.b = operand.packed;
    product.packed = true;
    product.overwrite(instruction);
    return Value{};
  });
}

}  // namespace hetu
