// A norm of channels takes in the residual and the activation after it, and its gradient takes in the activation's. The
// backward pass computes their results again. A norm of rows takes in what is added to its gradient.
#include <map>
#include <ranges>
#include <utility>

#include "backend/program.h"
#include "cpu/rewrite/fused_norms.h"
#include "cpu/rewrite/rewriter.h"
#include "cpu/rewrite/rewrites.h"
#include "graph/ordering.h"
#include "primitives/normalization.h"

namespace hetu {
namespace {

/// Bounds a program's temporaries, and the search for it.
constexpr size_t kLongestActivation = 48;

bool is_channel_norm(const Instruction& norm) {
  return (norm.is(kBatchNorm) || norm.is(kGroupNorm) || norm.is(kNormalise)) && is_float32_on_cpu(norm);
}

bool is_channel_norm_gradient(const Instruction& norm) {
  return (norm.is(kBatchNormGradient) || norm.is(kGroupNormGradient)) && is_float32_on_cpu(norm);
}

bool is_row_norm_gradient(const Instruction& norm) {
  return (norm.is(kLayerNormGradient) || norm.is(kRmsNormGradient)) && is_float32_on_cpu(norm);
}

bool is_plain_elementwise(const Instruction& instruction) {
  return instruction.primitive->kind == PrimitiveKind::Elementwise && !instruction.has_effect();
}

/// Makes it a `kNormalise`, and returns its factors.
Value with_factors(Instruction& norm) {
  if (!norm.is(kNormalise)) {
    const Shape& shape = norm.types[0].shape;
    const TensorType factors{DType::Float32, {(norm.is(kGroupNorm) ? shape[0] : 1) * 3, shape[1]}};
    norm.types.push_back(factors);
    norm.primitive = &kNormalise;
  }
  return norm.output(3);
}

void take_in_addends(Graph& graph) {
  const std::vector<size_t> places = places_of(graph);
  const Rewriter reads(graph);
  rewrite(graph, [&](const Instruction& sum) -> Value {
    for (size_t side = 0; side < 2 && is(sum, Elementwise::Add); ++side) {
      Value result = sum.inputs[side];
      const Value addend = sum.inputs[1 - side];
      if (result.made_by(kReshape) && reads.uses(result) == 1) result = result.operand(0);
      Instruction& norm = *result.producer;
      if (result.output != 0 || reads.uses(result) != 1 || !is_whole(addend)) continue;
      // What comes later might depend on the norm's other outputs.
      if (places[under_views(addend).producer->index] >= places[norm.index]) continue;
      if (is_channel_norm(norm) && norm.inputs.size() == 3 && result == sum.inputs[side]) with_factors(norm);
      else if (is_row_norm_gradient(norm)) norm.primitive = &kAddedNormGradient;
      else continue;
      norm.inputs.push_back(reshape(addend, result.shape()));
      return sum.inputs[side];
    }
    return {};
  });
  restore_order(graph);
}

/// The program from `inputs` to `result`, between which there are only constants and elementwise primitives.
std::shared_ptr<const Program> program_for(Value result, const Values& inputs, const std::vector<size_t>& places) {
  std::map<size_t, Value> steps;  // by place
  Values constants;
  for (Values pending{result}; !pending.empty();) {
    const Value value = pending.back();
    pending.pop_back();
    if (std::ranges::count(inputs, value) > 0 || std::ranges::count(constants, value) > 0) continue;
    if (value.made_by(kFill)) constants.push_back(value);
    else if (steps.emplace(places[value.producer->index], value).second)
      pending.insert(pending.end(), value.producer->inputs.begin(), value.producer->inputs.end());
    if (steps.size() > kLongestActivation) return nullptr;
  }
  auto program = std::make_shared<Program>();
  program->inputs = static_cast<int>(inputs.size());
  for (const Value constant : constants) program->constants.push_back(constant.producer->attributes.scalar("value"));
  Values numbered = inputs;
  numbered.insert(numbered.end(), constants.begin(), constants.end());
  const auto number_of = [&](Value value) {
    return static_cast<int>(std::ranges::find(numbered, value) - numbered.begin());
  };
  for (const auto& [place, step] : steps) {
    Program::Operation operation{function_of(*step.producer->primitive), {-1, -1, -1}};
    std::ranges::transform(step.producer->inputs, operation.operands.begin(), number_of);
    program->operations.push_back(operation);
    numbered.push_back(step);
  }
  program->outputs = {number_of(result)};
  return program;
}

/// Knows which values are elementwise functions of one norm's result alone.
class Activations {
 public:
  explicit Activations(Graph& graph)
      : graph_(graph), places_(places_of(graph)), reads_(graph), norms_(graph.capacity()) {
    for (Instruction* instruction : graph.order) {
      if (is_channel_norm(*instruction)) norms_[instruction->index] = instruction;
      else if (is_plain_elementwise(*instruction)) norms_[instruction->index] = shared_norm(*instruction);
    }
  }

  void take_into_gradients() {
    for (Instruction* gradient : graph_.order) {
      if (!is_channel_norm_gradient(*gradient)) continue;
      Instruction& norm = *gradient->inputs[3].producer;
      if (!is_channel_norm(norm) || norm.inputs.size() > 3 || norm.inputs[0] != gradient->inputs[1]) continue;
      const Value incoming = gradient_of_activation(gradient->inputs[0], norm);
      if (!incoming) continue;
      gradient->program = program_for(gradient->inputs[0], {norm.output(), incoming}, places_);
      if (!gradient->program) continue;
      gradient->primitive = &kNormaliseGradient;
      gradient->inputs[0] = incoming;
      gradient->inputs.push_back(with_factors(norm));
    }
    remove_dead(graph_);
  }

  void take_into_norms() {
    const Values activations = last_activations();
    rewrite(graph_, [&](const Instruction& instruction) {
      Instruction* norm = norms_[instruction.index];
      if (norm == nullptr || activations[norm->index].producer != &instruction) return Value{};
      norm->program = program_for(activations[norm->index], {norm->output()}, places_);
      if (!norm->program) return Value{};
      with_factors(*norm);
      return norm->output();
    });
    remove_dead(graph_);
  }

 private:
  Instruction* norm_of(Value value) const { return value.output == 0 ? norms_[value.producer->index] : nullptr; }

  Instruction* shared_norm(const Instruction& instruction) const {
    Instruction* norm = nullptr;
    for (const Value input : instruction.inputs) {
      if (input.made_by(kFill)) continue;
      if (norm_of(input) == nullptr || (norm != nullptr && norm != norm_of(input))) return nullptr;
      norm = norm_of(input);
    }
    return norm;
  }

  /// The earliest value from which, with the result of `norm`, steps that serve nothing else lead to `gradient`.
  Value gradient_of_activation(Value gradient, const Instruction& norm) const {
    std::map<std::pair<size_t, int>, std::pair<Value, int>> needed;  // by place, with the count of reads that were met
    bool reads_norm = false;
    const auto need = [&](Value value) {
      reads_norm |= norm_of(value) == &norm;
      if (value.made_by(kFill) || norm_of(value) == &norm) return;
      ++needed.try_emplace({places_[value.producer->index], value.output}, value, 0).first->second.second;
    };
    Value earliest;
    need(gradient);
    for (size_t steps = 0; steps < kLongestActivation && !needed.empty(); ++steps) {
      const auto [latest, reads] = needed.rbegin()->second;
      if (!is_plain_elementwise(*latest.producer) || reads != reads_.uses(latest)) break;
      needed.erase(std::prev(needed.end()));
      std::ranges::for_each(latest.producer->inputs, need);
      if (needed.size() == 1 && reads_norm) earliest = needed.begin()->second.first;
    }
    return earliest;
  }

  /// For each norm, the last function of its result before which nothing else is read.
  Values last_activations() const {
    Values activations(graph_.capacity());
    std::vector<int> unmet_reads(graph_.capacity());
    std::vector<bool> large(graph_.capacity());
    for (Instruction* step : graph_.order) {
      const Instruction* norm = norms_[step->index];
      if (norm == nullptr) continue;
      if (step != norm) {
        const auto is_within = [&](Value input) { return norm_of(input) == norm; };
        unmet_reads[norm->index] -= static_cast<int>(std::ranges::count_if(step->inputs, is_within));
        large[step->index] = may_be_large(*step, large);
        if (unmet_reads[norm->index] == 0 && !large[step->index]) activations[norm->index] = step->output();
      }
      unmet_reads[norm->index] += reads_.uses(step->output());
    }
    return activations;
  }

  /// Mixed precision may narrow a norm's result, but must not narrow one of these.
  static bool may_be_large(const Instruction& step, const std::vector<bool>& large) {
    using enum Elementwise;
    if (is(step, Tanh) || is(step, Sigmoid) || is(step, Erf)) return false;
    const auto is_large = [&](Value input) { return large[input.producer->index]; };
    return is(step, Exp) || is(step, Log) || is(step, Pow) || is(step, Bce) || is(step, BceLogit) ||
           (is(step, Mul) && step.inputs[0] == step.inputs[1]) || std::ranges::any_of(step.inputs, is_large);
  }

  Graph& graph_;
  std::vector<size_t> places_;
  Rewriter reads_;
  std::vector<Instruction*> norms_;
};

/// The gradient of a norm keeps x, so the backward pass can make y from that. This halves what is kept, and takes
/// little time: the forward pass reuses memory that is in the cache, and the backward pass leaves x there for the
/// norm's gradient.
class Remaking {
 public:
  explicit Remaking(Graph& graph) : graph_(graph), last_reads_(graph.capacity()), remade_(graph.capacity()) {
    const auto is_backward = [](const Instruction* i) {
      return i->is(kNormaliseGradient) || is_channel_norm_gradient(*i);
    };
    turn_ = static_cast<size_t>(std::ranges::find_if(graph.order, is_backward) - graph.order.begin());
    std::vector<size_t> first_late_reads(graph.capacity());
    for (size_t place = turn_; place < graph.order.size(); ++place) {
      if (is_view(*graph.order[place])) continue;
      for (const Value input : graph.order[place]->inputs) {
        const Value value = under_views(input);
        if (value.output != 0) continue;
        const size_t index = value.producer->index;
        if (std::exchange(last_reads_[index], place) == 0) first_late_reads[index] = place;
      }
    }
    for (const Instruction* norm : std::span(graph.order).first(turn_)) {
      const size_t place = first_late_reads[norm->index];
      if (place == 0 || !is_channel_norm(*norm) || norm->types[0].bytes() < kFewestBytes) continue;
      remade_[norm->index] =
          is_kept(norm->inputs[0], place) && (norm->inputs.size() == 3 || is_kept(norm->inputs[3], place));
    }
  }

  void run() {
    copies_.resize(graph_.capacity());
    size_t place = 0;
    rewrite(graph_, [&](Instruction& reader) {
      if (place++ < turn_ || is_view(reader)) return Value{};
      for (Value& input : reader.inputs) {
        const Value value = under_views(input);
        if (value.output == 0 && remade_[value.producer->index]) input = copy_of(input);
      }
      return Value{};
    });
    remove_dead(graph_);
  }

 private:
  /// A smaller result is not worth a step.
  static constexpr size_t kFewestBytes = 1 << 18;

  static bool is_view(const Instruction& instruction) { return instruction.primitive->kind == PrimitiveKind::View; }

  bool is_kept(Value operand, size_t place) const {
    const Value value = under_views(operand);
    return value.output == 0 && !remade_[value.producer->index] && last_reads_[value.producer->index] >= place;
  }

  /// Of a norm's result, or of a view of it.
  Value copy_of(Value value) {
    Values chain{value};
    while (is_view(*chain.back().producer)) chain.push_back(chain.back().operand(0));
    for (const Value link : chain | std::views::reverse) {
      Instruction& step = *link.producer;
      if (copies_[step.index]) continue;
      graph_.origin = step.origin;
      copies_[step.index] = is_view(step) ? emit(*step.primitive, {copies_[step.inputs[0].producer->index]},
                                                 link.shape(), step.attributes)
                                          : again(step);
    }
    return copies_[value.producer->index];
  }

  static Value again(Instruction& norm) {
    Values inputs{norm.inputs[0], with_factors(norm)};
    if (norm.inputs.size() > 3) inputs.push_back(norm.inputs[3]);
    const Value y = emit(kRenormalise, std::move(inputs), norm.types[0].shape, norm.attributes);
    y.producer->program = norm.program;
    return y;
  }

  Graph& graph_;
  size_t turn_;  // the place at which the backward pass has surely begun
  std::vector<size_t> last_reads_;
  std::vector<bool> remade_;
  Values copies_;
};

}  // namespace

void fuse_norms(Graph& graph) {
  const auto has = [&](bool (*test)(const Instruction&)) {
    return std::ranges::any_of(graph.order, [&](const Instruction* instruction) { return test(*instruction); });
  };
  const bool of_channels = has(is_channel_norm);
  if (of_channels || has(is_row_norm_gradient)) take_in_addends(graph);
  if (!of_channels) return;
  Activations(graph).take_into_gradients();
  Activations(graph).take_into_norms();
  Remaking(graph).run();
}

}  // namespace hetu
