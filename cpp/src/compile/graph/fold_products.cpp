#include "compile/graph/fold_products.h"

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

/// Such a broadcast has to be written out before its rows can share one axis.
bool repeats_some_rows(Value value) {
  if (!value.made_by(kBroadcast)) return false;
  const auto rows = [](Value x) { return x.shape().slice(0, x.rank() - 1).elements(); };
  return rows(value.operand(0)) != 1 && rows(value.operand(0)) != rows(value);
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
      if (addition.types[0].shape != product->type.shape && repeats_some_rows(addition.inputs[1 - side])) continue;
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

/// A product that can sum the rows of a matrix: of its b, or of what its a is the transpose of.
struct SummingProduct {
  Instruction* instruction = nullptr;
  bool sums_a = false;
};

// The gradient of a bias sums the rows that the product for the weight's gradient packs.
void fold_sums(Graph& graph, std::optional<DType> amp) {
  const std::vector<size_t> places = places_of(graph);
  std::map<std::tuple<size_t, int, int64_t>, SummingProduct> products;
  for (Instruction* instruction : graph.order) {
    if (!instruction->is(kMatmul)) continue;
    const FusedMatmul product(*instruction);
    const Shape& shape = product.type.shape;
    // A product with one row or column packs nothing.
    if (shape.rank() != 2 || shape[0] <= 1 || shape[1] <= 1 || product.gelu) continue;
    // There the sums are rounded, which only gradients are known to bear.
    const bool in_half = amp && product.type.dtype == DType::Float32 && is_swap(product.a) && !is_swap(product.b) &&
                         backend_for(product.origin.device).matmul_forms(*amp).column_sums;
    if (in_half || forms_of(product).column_sums) products.try_emplace(rows_of(product.b), SummingProduct{instruction});
    if (in_half) products.try_emplace(rows_of(product.a.operand(0)), SummingProduct{instruction, true});
  }
  std::vector<SummingProduct> partners(graph.capacity());
  std::vector<const SummingProduct*> duties(graph.capacity());  // by product: it has one second output
  for (const Instruction* sum : graph.order) {
    const auto found =
        !sum->types.empty() && is_sum_of_rows(*sum) ? products.find(rows_of(sum->inputs[0])) : products.end();
    if (found == products.end()) continue;
    const Instruction& partner = *found->second.instruction;
    const SummingProduct*& duty = duties[partner.index];
    // Otherwise the product might depend on the sum.
    const auto is_ready = [&](Value input) { return places[under_views(input).producer->index] < places[sum->index]; };
    if (!std::ranges::all_of(partner.inputs, is_ready) || (duty != nullptr && duty != &found->second)) continue;
    duty = &found->second;
    partners[sum->index] = found->second;
  }
  for (const SummingProduct* duty : duties) {
    if (duty == nullptr) continue;
    FusedMatmul product(*duty->instruction);
    (duty->sums_a ? product.sums_a : product.sums_b) = true;
    product.overwrite(*duty->instruction);
  }
  rewrite(graph, [&](Instruction& sum) {
    Instruction* partner = partners[sum.index].instruction;
    return partner != nullptr ? reshape(partner->output(1), sum.types[0].shape) : Value{};
  });
  restore_order(graph);
}

}  // namespace

void fold_products(Graph& graph, std::optional<DType> amp) {
  Folding folding(graph);
  rewrite(graph, [&](Instruction& instruction) { return folding.fold(instruction); });
  remove_dead(graph);
  if (amp) fold_gelus(graph, *amp);
  fold_sums(graph, amp);
}

}  // namespace hetu
