#include "primitives/loops/recurrence.h"

#include "core/parallel.h"
#include "graph/autodiff.h"
#include "primitives/loops/loop.h"
#include "primitives/section.h"

namespace hetu {

RecurrenceForm RecurrenceForm::of(const Attributes& attributes) {
  return {static_cast<CellKind>(attributes.integer("cell")), attributes.flag("reverse"), attributes.list("order")};
}

int RecurrenceForm::gates() const {
  if (cell <= CellKind::Relu) return 1;
  return cell == CellKind::Lstm ? 4 : 3;
}

namespace {

/// A layer's steps, written out of simpler primitives.
class CellSteps {
 public:
  CellSteps(const RecurrenceForm& form, RecurrenceOperands operands) : form_(form), in_(std::move(operands)) {}

  Values unrolled() {
    const int64_t length = in_.x.size(0);
    Values outputs(static_cast<size_t>(length));
    for (int64_t count = 0; count < length; ++count) {
      const int64_t time = form_.reverse ? length - 1 - count : count;
      const Value x = reshape(slice_axis(in_.x, 0, time, 1), in_.x.shape().slice(1));
      outputs[static_cast<size_t>(time)] = step(x, in_.lengths ? fill_like(in_.lengths, time) : Value{});
    }
    Values results{reshape(concat(outputs, 0), stack_of(outputs[0].type(), length).shape)};
    results.insert(results.end(), in_.states.begin(), in_.states.end());
    return results;
  }

  /// It needs initial states.
  Values scanned() {
    const size_t count = in_.states.size();
    const std::array operands{&in_.x, &in_.weight, &in_.bias, &in_.peepholes, &in_.lengths};
    Values inputs = in_.states;
    for (const Value* operand : operands) {
      if (*operand) inputs.push_back(*operand);
    }
    const LoopForm loop{.carried = count, .scanned = 1, .length = in_.x.shape()[0], .reverse = form_.reverse};
    Values results = emit_scan(inputs, loop, [&](const Values& feeds) {
      auto next = feeds.begin();
      for (Value& state : in_.states) state = *next++;
      for (Value* operand : operands) *operand = *operand ? *next++ : Value{};
      const Value output = step(in_.x, in_.lengths ? cast(feeds.back(), in_.lengths.dtype()) : Value{});
      Values returned = in_.states;
      returned.push_back(output);
      return returned;
    });
    std::ranges::rotate(results, results.end() - 1);
    return results;
  }

  /// Of a `CellKind::Gru`: the state's share of the gates in each step so far.
  Values shares;

 private:
  Value step(Value x, Value time) {
    Values& states = in_.states;
    Values next = form_.cell >= CellKind::Gru ? gru(x) : plain(states.empty() ? x : x + recur(states[0]));
    if (!in_.lengths) return (states = std::move(next)).front();
    const Value running = less(time, in_.lengths);
    for (size_t i = 0; i < next.size(); ++i) states[i] = select(running, next[i], states[i]);
    return select(running, next[0], fill_like(next[0], 0));
  }

  Value gate(Value all, int number) const {
    const int64_t hidden = in_.weight.shape()[1];
    return slice_axis(all, 1, form_.place_of(number) * hidden, hidden);
  }

  Value recur(Value h, std::optional<int> only_gate = {}) const {
    const auto part = [&](Value all) { return only_gate ? gate(all, *only_gate) : all; };
    const Value product = matmul(h, part(swap_axes(in_.weight)));
    return in_.bias ? product + part(in_.bias) : product;
  }

  Values plain(Value gates) const {
    if (form_.cell != CellKind::Lstm)
      return {elementwise(form_.cell == CellKind::Tanh ? Elementwise::Tanh : Elementwise::Relu, {gates})};
    const auto opened = [&](int number, int64_t peephole, Value memory) {
      return sigmoid(in_.peepholes ? gate(gates, number) + slice_axis(in_.peepholes, 0, peephole, 1) * memory
                                   : gate(gates, number));
    };
    const Value old = in_.states.empty() ? Value{} : in_.states[1];
    Value memory = opened(0, 0, old) * tanh(gate(gates, 2));
    if (old) memory = opened(1, 2, old) * old + memory;
    return {opened(3, 1, memory) * tanh(memory), memory};
  }

  Values gru(Value x) {
    const Value h = in_.states[0];
    const Value all = form_.cell == CellKind::Gru ? shares.emplace_back(recur(h)) : Value{};
    const auto past = [&](int number) { return all ? gate(all, number) : recur(h, number); };
    const Value reset = sigmoid(gate(x, 0) + past(0));
    const Value update = sigmoid(gate(x, 1) + past(1));
    return {(1 - update) * tanh(gate(x, 2) + (all ? reset * past(2) : recur(reset * h, 2))) + update * h};
  }

  const RecurrenceForm& form_;
  RecurrenceOperands in_;
};

/// Those of either primitive.
RecurrenceOperands recurrence_operands(const RecurrenceForm& form, const Values& inputs) {
  const auto states = inputs.begin() + kRecurrenceStates;
  return {.x = inputs[kRecurrenceX],
          .weight = inputs[kRecurrenceWeight],
          .bias = form.cell == CellKind::Gru ? inputs[kRecurrenceBias] : Value{},
          .states = {states, states + static_cast<int64_t>(form.states())}};
}

std::vector<TensorType> kept_types(const RecurrenceForm& form, const TensorType& hidden_states) {
  TensorType gates = hidden_states;
  gates.shape[2] *= 4;
  if (form.cell == CellKind::Lstm) return {gates, hidden_states};
  return form.cell == CellKind::Gru ? std::vector{gates} : std::vector<TensorType>{};
}

/// What is kept serves only a kernel, so zeros stand for it.
Values unrolled_recurrence(const Values& inputs, const Attributes& attributes) {
  const RecurrenceForm form = RecurrenceForm::of(attributes);
  Values outputs = CellSteps(form, recurrence_operands(form, inputs)).unrolled();
  if (!attributes.flag("keeps")) return outputs;
  for (const TensorType& type : kept_types(form, outputs[0].type()))
    outputs.push_back(fill(inputs[0].graph(), type, 0));
  return outputs;
}

/// The forward's outputs are computed anew, so second derivatives need not pass through them.
Values unrolled_recurrence_gradient(const Values& inputs, const Attributes& attributes) {
  const RecurrenceForm form = RecurrenceForm::of(attributes);
  RecurrenceOperands operands = recurrence_operands(form, inputs);
  Values targets{operands.x = identity(operands.x)};
  for (Value& state : operands.states) targets.push_back(state = identity(state));
  const auto first_share = std::ssize(targets);
  CellSteps steps(form, operands);
  const Values outputs = steps.unrolled();
  targets.insert(targets.end(), steps.shares.begin(), steps.shares.end());
  Values gradients = backpropagate(outputs, {inputs.end() - std::ssize(outputs), inputs.end()}, targets, sum_terms);
  if (steps.shares.empty()) return gradients;
  Values shares(gradients.begin() + first_share, gradients.end());
  if (form.reverse) std::ranges::reverse(shares);
  gradients.resize(static_cast<size_t>(first_share));
  gradients.push_back(reshape(concat(shares, 0), operands.x.shape()));
  return gradients;
}

/// Cuts `axis` into panels of `units`, which zeros fill up.
Value cut_into_panels(Value x, int axis, int64_t units) {
  const int64_t panels = ceil_div(x.shape()[axis], units);
  Shape padded = x.shape();
  padded[axis] = panels * units;
  return reshape(embed(stop_gradient(x), Section(x.shape()), padded),
                 padded.slice(0, axis).followed_by({panels, units}).followed_by(padded.slice(axis + 1)));
}

// These are views, which the plan copies for the kernel: once for many runs if the weight does not change.
Value forward_panels(Value weight, int gates) {
  const int64_t hidden = weight.shape()[1];
  const Value by_gate = reshape(weight, {gates, hidden, hidden});
  return transpose(cut_into_panels(by_gate, 1, gates > 1 ? kGatedPanelUnits : kPanelUnits), {1, 3, 0, 2});
}

Value backward_panels(Value weight) { return transpose(cut_into_panels(weight, 1, kPanelUnits), {1, 0, 2}); }

/// One product over all steps, of the gradient of each step's `shares` and the hidden state before that step.
Value recurrent_weight_gradient(const Backward& op, Value shares) {
  const bool reverse = op.attributes.flag("reverse");
  const int64_t later = shares.shape()[0] - 1;
  const auto rows = [](Value x, int64_t first, int64_t count) {
    return reshape(slice_axis(x, 0, first, count), {count * x.shape()[1], x.shape()[2]});
  };
  Values terms;
  if (later > 0) {
    const Value left = swap_axes(rows(shares, reverse ? 0 : 1, later));
    terms.push_back(matmul(left, rows(op.output, reverse ? 1 : 0, later)));
  }
  if (!op.attributes.flag("from_zero"))
    terms.push_back(matmul(swap_axes(rows(shares, reverse ? later : 0, 1)), op[kRecurrenceStates]));
  return terms.empty() ? Value{} : sum_terms(terms);
}

Attributes recurrence_attributes(const RecurrenceForm& form, bool from_zero, bool keeps) {
  return {{"cell", form.cell},
          {"reverse", form.reverse},
          {"order", form.order},
          {"from_zero", from_zero},
          {"keeps", keeps}};
}

Values gradient_of_recurrence(const Backward& op) {
  const RecurrenceForm form = RecurrenceForm::of(op.attributes);
  const bool from_zero = op.attributes.flag("from_zero");
  // Only now is it known that the forward pass has to keep its gates.
  Instruction& forward = *op.output.producer;
  if (!op.attributes.flag("keeps")) {
    std::ranges::copy(kept_types(form, op.output.type()), std::back_inserter(forward.types));
    forward.attributes = recurrence_attributes(form, from_zero, true);
  }
  Values inputs = op.inputs;
  inputs[kRecurrencePanels] = backward_panels(op[kRecurrenceWeight]);
  inputs.push_back(op.output);
  for (size_t i = 1 + form.states(); i < forward.types.size(); ++i)
    inputs.push_back(forward.output(static_cast<int>(i)));
  std::vector types{op[kRecurrenceX].type()};
  for (size_t i = 0; i <= form.states(); ++i) {
    const Value output = forward.output(static_cast<int>(i));
    inputs.push_back(op.gradients[i] ? op.gradients[i] : fill_like(output, 0));
    if (i > 0) types.push_back(output.type());
  }
  if (form.cell == CellKind::Gru) types.push_back(types.front());
  const Value dx = op.output.graph().emit(kRecurrenceGradient, std::move(inputs), std::move(types), op.attributes);
  const Value shares = form.cell == CellKind::Gru ? dx.sibling(2) : dx;
  Values gradients{dx, recurrent_weight_gradient(op, shares), {}, {}};
  if (const Shape& row = op[kRecurrenceBias].shape(); form.cell == CellKind::Gru)
    gradients[kRecurrenceBias] = reshape(sum_to(shares, Shape{1}.followed_by(row)), row);
  for (int i = 1; !from_zero && i <= static_cast<int>(form.states()); ++i) gradients.push_back(dx.sibling(i));
  return gradients;
}

/// The samples are independent. Sequences have them along their second axis, and states along their first.
AxisLabels labels_of_recurrence(const Instruction& instruction) {
  AxisLabels labels = unsharded(instruction);
  const auto label = [](Shape& axes) { axes[axes.rank() - 2] = 0; };
  label(labels.inputs[kRecurrenceX]);
  std::ranges::for_each(std::span(labels.inputs).subspan(kRecurrenceStates), label);
  std::ranges::for_each(labels.outputs, label);
  return labels;
}

double recurrence_flops(const Instruction& instruction) {
  const Shape& x = instruction.inputs[kRecurrenceX].shape();
  const int64_t products = x[0] - instruction.attributes.integer("from_zero");
  return 2 * static_cast<double>(products * x[1]) *
         static_cast<double>(instruction.inputs[kRecurrenceWeight].shape().elements());
}

/// The gradient of a gate may replace its value, or else x, which the kernel does not read.
bool replaces_gates(const Instruction& instruction, size_t input) {
  const RecurrenceForm form = RecurrenceForm::of(instruction.attributes);
  return input == (form.cell == CellKind::Lstm ? kRecurrenceStates + form.states() + 1 : size_t{kRecurrenceX});
}

}  // namespace

const Primitive kRecurrence{"recurrence",
                            PrimitiveKind::Kernel,
                            gradient_of_recurrence,
                            labels_of_recurrence,
                            recurrence_flops,
                            PrecisionClass::Full,
                            kOutOfPlace,
                            {.decompose = unrolled_recurrence}};

const Primitive kRecurrenceGradient{
    "recurrence_gradient", PrimitiveKind::Kernel, kNoGradientRule, labels_of_recurrence,
    recurrence_flops,      PrecisionClass::Full,  replaces_gates,  {.decompose = unrolled_recurrence_gradient}};

Values recurrence(const RecurrenceForm& form, RecurrenceOperands operands) {
  const auto& [x, weight, bias, peepholes, lengths, states] = operands;
  Graph& graph = x.graph();
  const TensorType state{x.dtype(), {x.size(1), weight.size(1)}};
  const bool from_zero = states.empty();
  // A GPU replays the unrolled steps from a recording, but would wait for the host in each pass of a loop.
  const bool unrolls = !graph.origin.device.is_cpu() || x.count() == 0;
  // Zeros need no arithmetic in the plain cells.
  if (from_zero && (!unrolls || bias || peepholes || lengths || form.cell >= CellKind::Gru))
    operands.states.assign(form.states(), fill(graph, state, 0));
  if (unrolls) return CellSteps(form, operands).unrolled();
  if (x.dtype() != DType::Float32 || peepholes || lengths || form.cell == CellKind::GruResetFirst)
    return CellSteps(form, operands).scanned();

  const bool adds_bias = bias && form.cell != CellKind::Gru;
  Values inputs{adds_bias ? x + bias : x, weight,
                bias && !adds_bias ? bias : fill(graph, {x.dtype(), {1, weight.size(0)}}, 0),
                forward_panels(weight, form.gates())};
  inputs.insert(inputs.end(), states.begin(), states.end());
  std::vector types(1 + form.states(), state);
  types[0] = stack_of(state, x.size(0));
  Values outputs{graph.emit(kRecurrence, std::move(inputs), types, recurrence_attributes(form, from_zero, false))};
  for (int i = 1; i < std::ssize(types); ++i) outputs.push_back(outputs[0].sibling(i));
  return outputs;
}

}  // namespace hetu
