#include "graph/autodiff.h"

#include <algorithm>

#include "graph/operator.h"

namespace hetu {
namespace {

Values first_input(const Values& inputs, const Attributes& /*attributes*/) { return {identity(inputs[0])}; }

Values gradient_of_surrogate(const Backward& op) { return {{}, op.gradient}; }

Values gradient_of_bypass(const Backward& op) { return op[1].made_by(kStopGradient) ? Values{} : Values{op.gradient}; }

// No back end has a kernel for this or for `kSurrogate`, so they vanish once the graph is differentiated.
const Primitive kBypass{"bypass",     PrimitiveKind::Kernel,   gradient_of_bypass, pointwise,
                        kMemoryBound, PrecisionClass::Follows, kOutOfPlace,        {.decompose = first_input}};

// From the first target on, the graph's order must be that of the instructions' indices, with none left out.
class Backpropagation {
 public:
  Backpropagation(Graph& graph, const Values& targets, GradientSum sum) : graph_(graph), sum_(sum) {
    first_ = graph.capacity();
    for (const Value target : targets) first_ = std::min(first_, target.producer->index);
    entries_.resize(graph.capacity() - first_);
    first_place_ = graph.order.size() - entries_.size();
    for (const Value target : targets) entry(target).active = true;
    for (size_t i = 0; i < entries_.size(); ++i) {
      const Instruction& instruction = *graph.order[first_place_ + i];
      entries_[i].propagates = instruction.primitive->gradient != no_gradient &&
                               std::ranges::any_of(instruction.types, is_floating, &TensorType::dtype) &&
                               std::ranges::any_of(instruction.inputs, [&](Value input) { return active(input); });
      entries_[i].active |= entries_[i].propagates;
    }
  }

  void add(Value value, Value gradient) {
    if (!gradient || !active(value)) return;
    Entry& to = entry(value);
    const Primitive& primitive = *value.producer->primitive;
    require(!to.propagates || primitive.gradient != nullptr || primitive.decompose != nullptr, ErrorKind::Value,
            "{} cannot be differentiated", *value.producer->origin.node);
    to.outputs.resize(value.producer->types.size());
    Terms& terms = to.outputs[static_cast<size_t>(value.output)];
    // Whole terms are added at once, so that none has to be kept for long.
    if (gradient.producer->primitive->kind == PrimitiveKind::Partial) terms.partial.push_back(gradient);
    else terms.whole = terms.whole ? sum_({terms.whole, gradient}) : gradient;
  }

  void run() {  // NOLINT(misc-no-recursion): as deep as decompositions nest, whatever the graph
    for (size_t i = entries_.size(); i-- > 0;) {
      Instruction& instruction = *graph_.order[first_place_ + i];
      graph_.origin = instruction.origin;
      Values gradients;
      for (Terms& terms : entries_[i].outputs) {
        if (!terms.partial.empty()) {
          const Value partial = sum_(terms.partial);
          terms.whole = terms.whole ? sum_({terms.whole, partial}) : partial;
        }
        gradients.push_back(terms.whole);
      }
      if (!gradients.empty() && entries_[i].propagates) propagate(instruction, std::move(gradients));
    }
  }

  Value gradient_of(Value target) {
    const std::vector<Terms>& outputs = entry(target).outputs;
    Value gradient = outputs.empty() ? Value{} : outputs[static_cast<size_t>(target.output)].whole;
    for (const Value term : entry(target).reported) gradient = gradient ? sum_({gradient, term}) : term;
    return gradient ? gradient : fill_like(target, 0);
  }

 private:
  struct Terms {
    Value whole;
    Values partial;
  };

  struct Entry {
    bool active = false;         // it is a target, or depends on one
    bool propagates = false;     // one of its inputs is active
    std::vector<Terms> outputs;  // empty until a gradient arrives
    Values reported;             // see `bypass`
  };

  Entry& entry(Value value) { return entries_[value.producer->index - first_]; }
  bool active(Value value) { return value.producer->index >= first_ && entry(value).active; }

  void propagate(Instruction& instruction, Values gradients) {  // NOLINT(misc-no-recursion)
    for (size_t i = 0; i < gradients.size() && !instruction.is(kIdentity); ++i) {
      Value& gradient = gradients[i];
      if (!gradient) continue;
      // A row-sparse gradient turns dense when it flows on.
      if (gradient.producer->primitive->row_sparse) gradient = identity(gradient);
      gradient = cast(gradient, instruction.types[i].dtype);
    }
    if (!gradients.front()) gradients.front() = fill_like(instruction.output(), 0);
    if (instruction.is(kBypass) && instruction.attributes.flag("reports") && active(instruction.inputs[1]))
      entry(instruction.inputs[1]).reported.push_back(cast(gradients.front(), instruction.inputs[1].dtype()));
    const Primitive::GradientRule rule = instruction.primitive->gradient;
    // No pass can drop a part of a loop, so its rule sees only the inputs whose gradients are wanted.
    Values wanted = instruction.body ? instruction.inputs : Values{};
    for (Value& input : wanted) input = active(input) ? input : Value{};
    const Values& inputs = instruction.body ? wanted : instruction.inputs;
    const Values results =
        rule != nullptr ? rule({inputs, instruction.attributes, instruction.output(), gradients.front(), gradients})
                        : through_decomposition(instruction, gradients);
    for (size_t i = 0; i < results.size(); ++i) add(instruction.inputs[i], results[i]);
  }

  Values through_decomposition(const Instruction& instruction, const Values& gradients) {  // NOLINT(misc-no-recursion)
    Values inputs;
    for (const Value input : instruction.inputs) inputs.push_back(identity(input));
    const Values outputs = instruction.primitive->decompose(inputs, instruction.attributes);
    Backpropagation inner(graph_, inputs, sum_);
    for (size_t i = 0; i < outputs.size(); ++i) inner.add(outputs[i], gradients[i]);
    inner.run();
    for (Value& input : inputs) input = inner.entry(input).outputs.empty() ? Value{} : inner.gradient_of(input);
    return inputs;
  }

  Graph& graph_;
  GradientSum sum_;
  size_t first_ = 0;
  size_t first_place_ = 0;
  std::vector<Entry> entries_;
};

}  // namespace

const Primitive kSurrogate{"surrogate",  PrimitiveKind::Kernel,   gradient_of_surrogate, pointwise,
                           kMemoryBound, PrecisionClass::Follows, kOutOfPlace,           {.decompose = first_input}};

Value with_gradient_of(Value value, Value surrogate) { return emit(kSurrogate, {value, surrogate}, value.shape()); }

Value bypass(Value x, Value target, bool reports) {
  return emit(kBypass, {x, target}, x.shape(), {{"reports", reports}});
}

Values backpropagate(const Values& outputs, const Values& seeds, const Values& targets, GradientSum sum) {
  Graph& graph = outputs.front().graph();
  const Origin origin = graph.origin;
  Backpropagation pass(graph, targets, sum);
  for (size_t i = 0; i < outputs.size(); ++i) pass.add(outputs[i], seeds[i]);
  pass.run();
  graph.origin = origin;
  Values gradients;
  for (const Value target : targets) gradients.push_back(pass.gradient_of(target));
  return gradients;
}

}  // namespace hetu
