#include <algorithm>
#include <ranges>

#include "backend/program.h"
#include "graph/rewrite.h"
#include "primitives/fused_matmul.h"
#include "primitives/primitives.h"
#include "rewrite/products.h"

namespace hetu::cuda {
namespace {

bool is_view(const Instruction& instruction) { return instruction.primitive->kind == PrimitiveKind::View; }

bool is_plain_cast(const Instruction& instruction, DType from, DType to) {
  return instruction.is(kCopy) && instruction.targets.empty() && instruction.inputs[0].dtype() == from &&
         instruction.types[0].dtype == to;
}

class Widening {
 public:
  explicit Widening(const Graph& graph) : readers_(graph.capacity()), idle_(graph.capacity()) {
    for (Instruction* reader : graph.order) {
      for (const Value input : reader->inputs) readers_[input.producer->index].push_back(reader);
    }
  }

  Value visit(Instruction& instruction) {
    if (idle_[instruction.index]) return instruction.inputs[0];
    if (instruction.is(kMatmul) && !instruction.origin.device.is_cpu() && is_half(instruction.types[0].dtype) &&
        !instruction.has_effect() && !FusedMatmul(instruction).gelu) {
      widen(instruction);
    }
    return {};
  }

 private:
  void widen(Instruction& product) {
    const DType half = product.types[0].dtype;
    std::vector<Instruction*> results{&product};  // and their views
    std::vector<Instruction*> casts;
    size_t others = 0;
    for (size_t i = 0; i < results.size(); ++i) {
      for (Instruction* reader : readers_[results[i]->index]) {
        if (is_view(*reader)) results.push_back(reader);
        else if (is_plain_cast(*reader, half, DType::Float32)) casts.push_back(reader);
        else if (reader->is(kFused) || reader->is(kCopy)) ++others;
        else return;
      }
    }
    // With more casts than results, one is waiting in half precision for the backward pass.
    const bool saves_after = others == 0 && casts.size() <= product.types.size();
    if (product.inputs.size() > 2) {
      const std::vector<Instruction*> path = path_from_float32(product.inputs[2]);
      const auto is_lone = [&](const Instruction* step) {
        return step->index < readers_.size() && readers_[step->index].size() == 1 && !step->is(kBroadcast);
      };
      if (path.empty() || !(saves_after || std::ranges::all_of(path, is_lone))) return;
      Value wide = path.back()->inputs[0];
      for (const Instruction* step : path | std::views::reverse | std::views::drop(1))
        wide = emit(*step->primitive, {wide}, step->types[0].shape, step->attributes);
      product.inputs[2] = wide;
    } else if (!saves_after) {
      return;
    }
    for (Instruction* result : results) {
      for (TensorType& type : result->types) type.dtype = DType::Float32;
    }
    for (const Instruction* cast : casts) idle_[cast->index] = true;
  }

  /// The views and paddings that lead back to a cast from float32, and that cast. Empty if there is none.
  static std::vector<Instruction*> path_from_float32(Value value) {
    std::vector<Instruction*> path{value.producer};
    while (is_view(*path.back()) || path.back()->is(kEmbed)) path.push_back(path.back()->inputs[0].producer);
    if (!is_plain_cast(*path.back(), DType::Float32, value.dtype())) path.clear();
    return path;
  }

  std::vector<std::vector<Instruction*>> readers_;
  std::vector<bool> idle_;  // the casts that no longer change anything
};

}  // namespace

void widen_products(Graph& graph) {
  Widening widening(graph);
  rewrite(graph, [&](Instruction& instruction) { return widening.visit(instruction); });
  remove_dead(graph);
}

}  // namespace hetu::cuda
