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

// So small a matrix stays in the first-level cache however it lies.
constexpr int64_t kSmallSize = 4096;

// A product packs behind its arithmetic, so a step for that pays only if it serves a few.
constexpr int kFewestReaders = 4;

Value pack_matrix(Value b) {
  constexpr int64_t kWidestPanel = 64;
  return emit(kPackMatrix, {b}, {ceil_div(b.shape()[1], kWidestPanel) * kWidestPanel, b.shape()[0]});
}

bool gains_from_packing(const Instruction& instruction) {
  if (!instruction.is(kMatmul)) return false;
  const FusedMatmul product(instruction);
  const Shape& shape = product.type.shape;
  return product.origin.device.is_cpu() && product.type.dtype == DType::Float32 && !product.sums_b &&
         shape.rank() == 2 && shape[0] > 1 && shape[0] <= kMostRows && shape[1] > 1 &&
         product.b.shape().elements() > kSmallSize;
}

}  // namespace

const Primitive kPackMatrix{"pack_matrix", PrimitiveKind::Kernel, kNoGradientRule, unsharded,
                            kMemoryBound,  PrecisionClass::Packs, kOutOfPlace,     {.factors = 1}};

void pack_weights(Graph& graph) {
  struct Operand {
    int readers = 0;
    Value packed;
  };
  std::map<std::pair<size_t, int>, Operand> operands;
  const auto operand_of = [&](const Instruction& product) -> Operand& {
    return operands[{product.inputs[1].producer->index, product.inputs[1].output}];
  };
  std::set<StateKey> written;
  for (const Instruction* instruction : graph.order) {
    if (gains_from_packing(*instruction)) ++operand_of(*instruction).readers;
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
    if (!is_invariant && operand.readers < kFewestReaders) return Value{};
    if (!operand.packed) operand.packed = pack_matrix(product.b);
    product.b = operand.packed;
    product.packed = true;
    product.overwrite(instruction);
    return Value{};
  });
}

}  // namespace hetu
