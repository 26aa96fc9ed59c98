#include <algorithm>
#include <map>
#include <optional>

#include "compile/passes.h"
#include "graph/ordering.h"
#include "primitives/fused_matmul.h"
#include "primitives/primitives.h"

namespace hetu {
namespace {

MatmulForms forms_of(const FusedMatmul& product) {
  return backend_for(product.origin.device).matmul_forms(product.type.dtype);
}

class Folding {
 public:
  explicit Folding(const Graph& graph) : uses_(count_uses(graph)) {}

  Value fold(Instruction& instruction) {
    std::optional<FusedMatmul> product;
    if (instruction.is(primitive_of(Elementwise::Add))) product = with_addend(instruction);
    if (instruction.is(primitive_of(Elementwise::Relu))) product = with_relu(instruction);
    if (instruction.is(primitive_of(Elementwise::Gate))) product = with_gate(instruction);
    if (!product) return {};
    const Value matrix = product->emit();
    const Value folded = reshape(matrix, instruction.types[0].shape);
    uses_.resize(instruction.graph->capacity());
    uses_[matrix.producer->index] = 1;
    uses_[folded.producer->index] = uses_[instruction.index];
    return folded;
  }

 private:
  /// The product that `value` is, if nothing else reads it and it has no activation yet. Its rows may have been given
  /// several axes.
  std::optional<FusedMatmul> open_product(Value value) const {
    if (value.made_by(kReshape) && uses_[value.producer->index] == 1 && value.rank() > 2 &&
        value.operand(0).rank() == 2 && value.shape().back() == value.operand(0).shape().back() &&
        backend_for(value.producer->origin.device).matmul_forms(value.dtype()).across_reshapes) {
      value = value.operand(0);
    }
    if (!value.made_by(kMatmul) || uses_[value.producer->index] != 1) return std::nullopt;
    const FusedMatmul product(*value.producer);
    return product.relu || product.gate ? std::nullopt : std::optional(product);
  }

  // A product has to write its output anyway. It may as well add a bias, a residual, or the gradient so far.
  std::optional<FusedMatmul> with_addend(const Instruction& addition) const {
    // The later product first, so that the earlier one's operands need not wait.
    for (const size_t side : {1U, 0U}) {
      std::optional<FusedMatmul> product = open_product(addition.inputs[side]);
      if (!product || product->addends.size() == forms_of(*product).addends) continue;
      product->addends.push_back(reshape(addition.inputs[1 - side], product->type.shape));
      return product;
    }
    return std::nullopt;
  }

  std::optional<FusedMatmul> with_relu(const Instruction& relu) const {
    std::optional<FusedMatmul> product = open_product(relu.inputs[0]);
    if (product) product->relu = true;
    return product;
  }

  std::optional<FusedMatmul> with_gate(const Instruction& gate) const {
    std::optional<FusedMatmul> product = open_product(gate.inputs[1]);
    if (!product || !forms_of(*product).gate) return std::nullopt;
    product->gate = reshape(gate.inputs[0], product->type.shape);
    return product;
  }

  std::vector<int> uses_;
};

/// Equal for the tensors that are the same rows, however those are numbered.
std::tuple<size_t, int, int64_t> rows_of(Value value) {
  const int64_t width = value.shape().back();
  while (value.made_by(kReshape)) value = value.operand(0);
  return {value.producer->index, value.output, width};
}

bool is_sum_of_rows(const Instruction& sum) {
  const Shape& shape = sum.types[0].shape;
  return sum.is(kSum) && shape.rank() > 1 && shape.elements() == shape.back() &&
         shape.back() == sum.inputs[0].shape().back();
}

// The gradient of a bias sums the rows that the product for the weight's gradient packs.
void fold_sums(Graph& graph) {
  const std::vector<size_t> places = places_of(graph);
  std::map<std::tuple<size_t, int, int64_t>, Instruction*> products;
  for (Instruction* instruction : graph.order) {
    if (!instruction->is(kMatmul)) continue;
    const FusedMatmul product(*instruction);
    const Shape& shape = product.type.shape;
    // A product with one row or column packs nothing.
    if (forms_of(product).column_sums && shape.rank() == 2 && shape[0] > 1 && shape[1] > 1) {
      products.try_emplace(rows_of(product.b), instruction);
    }
  }
  std::vector<Instruction*> partners(graph.capacity());
  for (const Instruction* sum : graph.order) {
    const auto found =
        !sum->types.empty() && is_sum_of_rows(*sum) ? products.find(rows_of(sum->inputs[0])) : products.end();
    if (found == products.end()) continue;
    Instruction& partner = *found->second;
    // Otherwise the product might depend on the sum.
    const auto is_ready = [&](Value input) { return places[under_views(input).producer->index] < places[sum->index]; };
    if (std::ranges::all_of(partner.inputs, is_ready)) partners[sum->index] = &partner;
  }
  for (Instruction* partner : partners) {
    if (partner == nullptr) continue;
    FusedMatmul product(*partner);
    product.sums_b = true;
    product.overwrite(*partner);
  }
  rewrite(graph, [&](Instruction& sum) {
    return partners[sum.index] != nullptr ? reshape(partners[sum.index]->output(1), sum.types[0].shape) : Value{};
  });
  restore_order(graph);
}

}  // namespace

void fold_products(Graph& graph) {
  Folding folding(graph);
  rewrite(graph, [&](Instruction& instruction) { return folding.fold(instruction); });
  remove_dead(graph);
  fold_sums(graph);
}

}  // namespace hetu
