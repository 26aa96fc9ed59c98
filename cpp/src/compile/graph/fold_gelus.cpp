// Differentiation leaves a GELU's gradient as a dozen instructions, and an imported model spells the GELU in its own
// way. So each chain that starts at products is worked out at some points. It may hold only analytic functions, which
// cannot agree with the GELU at all of those and differ from it elsewhere, as a clipped one would.
#include <algorithm>
#include <array>
#include <unordered_map>
#include <unordered_set>

#include "backend/backend.h"
#include "backend/tanh_gelu.h"
#include "compile/graph/fold_products.h"
#include "graph/ordering.h"
#include "graph/rewrite.h"
#include "primitives/fused_matmul.h"
#include "primitives/primitives.h"

namespace hetu {
namespace {

using Samples = std::array<double, 16>;

constexpr Samples kSampleArguments{-300, -20, -6, -3.5, -2.3, -1.1, -0.4, -0.02, 0, 0.3, 0.9, 1.7, 2.6, 4.2, 9, 500};
constexpr Samples kSampleGradients{2, -3, 5, 0.7, -11, 1.3, 40, -0.6, 3, -1.9, 0.2, 17, -4, 0.9, -70, 6};

/// An elementwise function of the product that a GELU is applied to, and of the one that is the gradient of its result.
struct SampledFunction {
  Instruction* argument = nullptr;
  Instruction* gradient = nullptr;
  Samples values{};

  bool is_gelu_or_gradient() const {
    for (size_t i = 0; i < values.size(); ++i) {
      const TanhGelu gelu(kSampleArguments[i]);
      const double expected = gradient != nullptr ? kSampleGradients[i] * gelu.slope() : gelu.value();
      // The constants may have been rounded to float32.
      const bool agrees = std::fabs(values[i] - expected) <= 1e-5 * std::max(std::fabs(expected), 1e-2);
      if (!agrees) return false;
    }
    return argument != nullptr;
  }
};

using SampledFunctions = std::unordered_map<const Instruction*, SampledFunction>;

std::optional<double> analytic_value(Elementwise function, double a, double b) {
  switch (function) {
    case Elementwise::Neg: return -a;
    case Elementwise::Add: return a + b;
    case Elementwise::Sub: return a - b;
    case Elementwise::Mul: return a * b;
    case Elementwise::Div: return a / b;
    case Elementwise::Tanh: return std::tanh(a);
    case Elementwise::Sigmoid: return 1 / (1 + std::exp(-a));
    default: return std::nullopt;
  }
}

std::optional<SampledFunction> sampled(const Instruction& instruction, const SampledFunctions& known) {
  const bool reshapes = instruction.is(kReshape);
  if (instruction.has_effect() || (!reshapes && instruction.primitive->kind != PrimitiveKind::Elementwise)) return {};
  SampledFunction result;
  const auto joins = [](Instruction*& own, Instruction* other) {
    if (own == nullptr) own = other;
    return other == nullptr || own == other;
  };
  std::array<Samples, 3> operands{};
  for (size_t i = 0; i < instruction.inputs.size(); ++i) {
    if (const std::optional<Scalar> constant = constant_of(instruction.inputs[i])) {
      operands[i].fill(constant->number);
      continue;
    }
    const auto found = known.find(instruction.inputs[i].producer);
    if (found == known.end() || !joins(result.argument, found->second.argument) ||
        !joins(result.gradient, found->second.gradient)) {
      return {};
    }
    operands[i] = found->second.values;
  }
  result.values = operands[0];
  for (size_t i = 0; i < result.values.size() && !reshapes; ++i) {
    const auto value = analytic_value(function_of(*instruction.primitive), operands[0][i], operands[1][i]);
    if (!value) return {};
    result.values[i] = *value;
  }
  return result;
}

class GeluFolding {
 public:
  GeluFolding(Graph& graph, DType amp) : graph_(graph), amp_(amp) {}

  void run() {
    for (const auto& [gelu, function] : find([](const Instruction*) { return true; }))
      arguments_.insert(function.argument);
    if (arguments_.empty()) return;
    found_ = find([&](const Instruction* product) { return arguments_.contains(product); });
    // A program that went on from the GELU would read as much if it applied that itself.
    std::unordered_set<const Instruction*> multiplied;
    for (const Instruction* reader : graph_.order) {
      for (size_t i = 0; i < 2 && reader->is(kMatmul); ++i) multiplied.insert(under_views(reader->inputs[i]).producer);
    }
    for (const auto& [gelu, function] : found_) {
      if (function.gradient == nullptr && multiplied.contains(gelu)) activated_[function.argument] = {};
    }
    rewrite(graph_, [&](Instruction& instruction) { return fold(instruction); });
    remove_dead(graph_);
    drop_unread_arguments();
  }

 private:
  bool is_open_product(const Instruction& instruction) const {
    if (!instruction.is(kMatmul) || instruction.types.size() > 1 || instruction.has_effect()) return false;
    const FusedMatmul product(instruction);
    return !product.relu && !product.gelu && !product.gate && product.type.shape.rank() == 2 &&
           product.type.dtype == DType::Float32 && backend_for(product.origin.device).matmul_forms(amp_).gelu;
  }

  /// The GELUs of the products that are arguments, and their gradients for the other products.
  template <class IsArgument>
  SampledFunctions find(const IsArgument& is_argument) {
    SampledFunctions known;
    SampledFunctions found;
    for (Instruction* instruction : graph_.order) {
      std::optional<SampledFunction> function;
      if (!is_open_product(*instruction)) function = sampled(*instruction, known);
      else if (is_argument(instruction)) function = {instruction, nullptr, kSampleArguments};
      else function = {nullptr, instruction, kSampleGradients};
      const bool is_found = function && function->is_gelu_or_gradient();
      if (function) (is_found ? found : known).emplace(instruction, *function);
      if (is_found && function->gradient != nullptr) ++ends_[function->gradient];
      for (const Value input : instruction->inputs) {
        const auto read = function ? known.end() : known.find(input.producer);
        if (read != known.end() && read->second.gradient != nullptr) ++ends_[read->second.gradient];
      }
    }
    return found;
  }

  Value fold(Instruction& instruction) {
    if (const auto own = activated_.find(&instruction); own != activated_.end()) {
      FusedMatmul product(instruction);
      product.gelu = product.keeps_argument = true;
      own->second = product.emit();
      return own->second.sibling(1);
    }
    const auto found = found_.find(&instruction);
    if (found == found_.end()) return {};
    const SampledFunction& function = found->second;
    const Shape& shape = instruction.types[0].shape;
    const auto activated = activated_.find(function.argument);
    const bool is_activated = activated != activated_.end();
    if (function.gradient == nullptr) return is_activated ? reshape(activated->second, shape) : Value{};
    // Anything else that needs the product would have it computed twice.
    if (ends_.at(function.gradient) > 1) return {};
    FusedMatmul product(*function.gradient);
    product.gelu = true;
    product.gate =
        reshape(is_activated ? activated->second.sibling(1) : function.argument->output(), product.type.shape);
    return reshape(product.emit(), shape);
  }

  void drop_unread_arguments() {
    std::unordered_set<const Instruction*> read;
    for (const Instruction* reader : graph_.order) {
      for (const Value input : reader->inputs) {
        if (input.output == 1) read.insert(input.producer);
      }
    }
    for (const auto& [argument, product] : activated_) {
      if (!read.contains(product.producer)) product.producer->types.pop_back();
    }
  }

  Graph& graph_;
  DType amp_;
  std::unordered_set<const Instruction*> arguments_;
  SampledFunctions found_;
  std::unordered_map<const Instruction*, int> ends_;         // of the chains that start at a gradient
  std::unordered_map<const Instruction*, Value> activated_;  // the products that take over, by those they replace
};

}  // namespace

void fold_gelus(Graph& graph, DType amp) {
  const auto saturates = [&](const Instruction* instruction) {
    return (instruction->is(primitive_of(Elementwise::Sigmoid)) || instruction->is(primitive_of(Elementwise::Tanh))) &&
           backend_for(instruction->origin.device).matmul_forms(amp).gelu;
  };
  if (std::ranges::any_of(graph.order, saturates)) GeluFolding(graph, amp).run();
}

}  // namespace hetu
