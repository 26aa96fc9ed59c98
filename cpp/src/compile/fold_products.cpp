#include "compile/passes.h"
#include "ops/primitives.h"

namespace hetu {
namespace {

class Folding {
 public:
  explicit Folding(const Graph& graph) : uses_(count_uses(graph)) {}

  Value fold(Instruction& instruction) {
    Value folded;
    if (instruction.is(primitive_of(Elementwise::Add))) folded = fold_addition(instruction);
    if (instruction.is(primitive_of(Elementwise::Relu))) folded = fold_relu(instruction);
    if (!folded) return {};
    uses_.resize(instruction.graph->capacity());
    uses_[folded.producer->index] = uses_[instruction.index];
    return folded;
  }

 private:
  /// Whether `value` is a product that nothing else reads, and that has no activation yet.
  bool is_open(Value value) const {
    return value.made_by(kMatmul) && uses_[value.producer->index] == 1 && !value.producer->attributes.flag("relu");
  }

  // A product has to clear its output first. It may as well start from a bias, a residual, or the gradient so far.
  Value fold_addition(const Instruction& addition) const {
    // The later product first, so that the earlier one's operands need not wait.
    for (const size_t side : {1U, 0U}) {
      const Value product = addition.inputs[side];
      if (!is_open(product) || product.producer->inputs.size() != 2) continue;
      return replace(product, {product.operand(0), product.operand(1), addition.inputs[1 - side]}, false);
    }
    return {};
  }

  Value fold_relu(const Instruction& relu) const {
    const Value product = relu.inputs[0];
    return is_open(product) ? replace(product, product.producer->inputs, true) : Value{};
  }

  static Value replace(Value product, Values inputs, bool relu) {
    product.graph().origin = product.producer->origin;
    return emit(kMatmul, std::move(inputs), product.shape(), {{"relu", relu}});
  }

  std::vector<int> uses_;
};

}  // namespace

void fold_products(Graph& graph) {
  Folding folding(graph);
  rewrite(graph, [&](Instruction& instruction) { return folding.fold(instruction); });
}

}  // namespace hetu
