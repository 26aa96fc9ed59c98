// The gradient of a scan is a scan the other way. The body is differentiated once, in a copy, which is then cut in
// two. The forward loop stacks the carried values and the results of products, and the backward loop makes all else
// anew from those. They are ordinary outputs, so the backward loop has a gradient too.
#include <algorithm>
#include <map>
#include <ranges>

#include "graph/autodiff.h"
#include "primitives/along_axis.h"
#include "primitives/loops/loop.h"
#include "primitives/primitives.h"

// NOLINTBEGIN(misc-no-recursion): as deep as loops nest, or as one step has terms of one gradient
namespace hetu {
namespace {

/// Copies instructions into another graph.
class BodyCopy {
 public:
  explicit BodyCopy(Graph& to) : to_(to) {}

  static std::shared_ptr<Graph> of(const Graph& body) {
    std::shared_ptr<Graph> copy = new_body(body);
    BodyCopy(*copy).add(body.order);
    return copy;
  }

  void add(std::span<Instruction* const> instructions) {
    for (Instruction* instruction : instructions) {
      Instruction& copy =
          *to_.emit(*instruction->primitive, (*this)(instruction->inputs), instruction->types, instruction->attributes)
               .producer;
      copy.origin = instruction->origin;
      if (instruction->body) copy.body = of(*instruction->body);
      for (int i = 0; i < std::ssize(copy.types); ++i) bind(instruction->output(i), copy.output(i));
    }
  }

  void bind(Value from, Value to) { copies_[{from.producer->index, from.output}] = to; }

  Values operator()(Values values) const {
    for (Value& value : values) value = copies_.at({value.producer->index, value.output});
    return values;
  }

 private:
  Graph& to_;
  std::map<std::pair<size_t, int>, Value> copies_;
};

/// Whether anything outside the run would notice it being done twice.
bool is_noticed(const Instruction* instruction) {
  if (instruction->body) return std::ranges::any_of(instruction->body->order, is_noticed);
  return instruction->primitive->effect && !instruction->is(kResult);
}

bool is_zero(Value value) {
  const std::optional<Scalar> constant = value ? constant_of(value) : Scalar(0);
  return constant && constant->number == 0;
}

/// The place of `value` in `list`, which gains it if it is new.
size_t place_in(Values& list, Value value) {
  const auto place = static_cast<size_t>(std::ranges::find(list, value) - list.begin());
  if (place == list.size()) list.push_back(value);
  return place;
}

class ScanGradient {
 public:
  explicit ScanGradient(const Backward& op)
      : op_(op),
        loop_(*op.output.producer),
        form_(LoopForm::of(op.attributes)),
        step_(BodyCopy::of(*loop_.body)),
        forward_size_(step_->order.size()),
        feeds_(form_.inputs + 1),
        results_(loop_.types.size()) {
    step_->origin = loop_.origin;
    for (Instruction* instruction : step_->order) {
      if (instruction->is(kFeed)) feeds_[slot_of(*instruction)] = instruction->output();
      if (instruction->is(kResult)) results_[slot_of(*instruction)] = instruction->inputs[0];
    }
  }

  Values run() {
    const Values terms = differentiate_step();
    if (terms.empty()) return {};
    classify();
    std::vector<Later> gradients(form_.inputs);
    for (size_t i = 0; i < form_.inputs; ++i) {
      if (i < form_.carried && terms[i]) gradients[i] = carry(carried_seeds_[i], seed_of(i), terms[i]);
      else if (!is_zero(terms[i])) gradients[i] = form_.scans(i) ? stacked(terms[i]) : summed(terms[i]);
    }
    emit_backward();
    Values results;
    for (const Later& gradient : gradients) results.push_back(gradient ? gradient() : Value{});
    keep_in_forward();
    return results;
  }

 private:
  /// A value of the outer graph, which can be had once the backward loop is there.
  using Later = std::function<Value()>;

  /// What the backward loop takes: as the step knows it, and as the outer graph does.
  struct Entering {
    Values inner;
    Values outer;

    void add(Value in_step, Value outside) {
      inner.push_back(in_step);
      outer.push_back(outside);
    }
  };

  static size_t slot_of(const Instruction& instruction) {
    return static_cast<size_t>(instruction.attributes.integer("slot"));
  }

  Value gradient_of(size_t output) const { return output < op_.gradients.size() ? op_.gradients[output] : Value{}; }

  Value seed_of(size_t output) const {
    return gradient_of(output) ? gradient_of(output) : fill_like(loop_.output(static_cast<int>(output)), 0);
  }

  static bool passes_gradients(const Instruction& instruction) {
    return instruction.primitive->gradient != no_gradient &&
           std::ranges::any_of(instruction.types, is_floating, &TensorType::dtype);
  }

  /// By instruction: whether it depends, in some pass, on an input whose gradient is wanted.
  std::vector<bool> find_active() const {
    std::vector<bool> active(step_->capacity());
    const auto is_active = [&](Value value) { return is_floating(value.dtype()) && active[value.producer->index]; };
    for (size_t i = 0; i < form_.inputs; ++i) active[feeds_[i].producer->index] = static_cast<bool>(op_[i]);
    for (std::vector<bool> before; before != active;) {
      before = active;
      for (const Instruction* each : step_->order) {
        if (passes_gradients(*each) && std::ranges::any_of(each->inputs, is_active)) active[each->index] = true;
      }
      for (size_t i = 0; i < form_.carried; ++i) {
        if (is_active(results_[i])) active[feeds_[i].producer->index] = true;
      }
    }
    return active;
  }

  /// By result: whether a gradient reaches it in some pass. A seed of zeros for any other would turn an infinite
  /// derivative into NaN, as that of a norm that is only reported.
  std::vector<bool> find_seeded() const {
    const std::vector<bool> active = find_active();
    std::vector<bool> seeded(results_.size());
    std::vector<bool> reached(step_->capacity());
    for (std::vector<bool> before; before != reached;) {
      before = reached;
      for (size_t i = 0; i < results_.size(); ++i) {
        const bool carried = i < form_.carried;
        seeded[i] = is_floating(results_[i].dtype()) && active[(carried ? feeds_[i] : results_[i]).producer->index] &&
                    (!is_zero(gradient_of(i)) || (carried && reached[feeds_[i].producer->index]));
        if (seeded[i]) reached[results_[i].producer->index] = true;
      }
      for (const Instruction* each : std::views::reverse(step_->order)) {
        if (!reached[each->index] || !passes_gradients(*each)) continue;
        for (const Value input : each->inputs) reached[input.producer->index] = true;
      }
    }
    return seeded;
  }

  /// One pass's gradient for each input that needs one. Nothing if no output has a gradient.
  Values differentiate_step() {
    const std::vector<bool> seeded = find_seeded();
    Values outputs;
    Values seeds;
    carried_seeds_.resize(form_.carried);
    for (size_t i = 0; i < results_.size(); ++i) {
      if (!seeded[i]) continue;
      outputs.push_back(results_[i]);
      seeds.push_back(stand_in(*step_, results_[i].type()));
      if (i < form_.carried) carried_seeds_[i] = seeds.back();
      else scanned_seeds_.add(seeds.back(), gradient_of(i));
    }
    const auto is_target = [&](size_t i) {
      return i < form_.carried ? seeded[i] : is_floating(feeds_[i].dtype()) && op_[i];
    };
    Values targets;
    for (size_t i = 0; i < form_.inputs; ++i) {
      if (is_target(i)) targets.push_back(feeds_[i]);
    }
    if (outputs.empty() || targets.empty()) return {};
    const Values gradients = backpropagate(outputs, seeds, targets, sum_terms);
    Values terms(form_.inputs);
    for (size_t i = 0, next = 0; i < form_.inputs; ++i) {
      if (is_target(i)) terms[i] = gradients[next++];
    }
    return terms;
  }

  /// Finds what changes from pass to pass, and what the forward loop would stack for the backward one.
  void classify() {
    varies_.resize(step_->capacity());
    kept_.resize(step_->capacity());
    Guards guards;
    for (Instruction* instruction : step_->order) {
      guards.add(*instruction);
      const size_t index = instruction->index;
      if (instruction->is(kFeed)) {
        varies_[index] = !form_.captures(slot_of(*instruction));
        kept_[index] = slot_of(*instruction) < form_.carried;
        continue;
      }
      const bool effect = instruction->primitive->effect;
      varies_[index] = effect || std::ranges::any_of(instruction->inputs, [&](Value x) { return varies(x); });
      const bool is_dear = effect || (varies_[index] && instruction->primitive->flops != nullptr);
      kept_[index] = index < forward_size_ && is_dear && guards.of(*instruction) == Guards::kNone;
    }
  }

  bool varies(Value value) const { return varies_[value.producer->index]; }
  bool is_kept(Value value) const { return value.producer->index < kept_.size() && kept_[value.producer->index]; }

  /// All passes' `value`, if the backward loop need not compute it.
  Value history_of(Value value) {
    const auto seed = std::ranges::find(scanned_seeds_.inner, value);
    if (seed != scanned_seeds_.inner.end())
      return scanned_seeds_.outer[static_cast<size_t>(seed - scanned_seeds_.inner.begin())];
    if (value.made_by(kFeed) && form_.scans(slot_of(*value.producer))) return loop_.inputs[slot_of(*value.producer)];
    if (!is_kept(value)) return {};
    const auto output = static_cast<size_t>(
        std::find(results_.begin() + static_cast<int64_t>(form_.carried), results_.end(), value) - results_.begin());
    if (output == results_.size()) {
      results_.push_back(value);
      loop_.types.push_back(stack_of(value.type(), length()));
    }
    return loop_.output(static_cast<int>(output));
  }

  int64_t length() const { return form_.length.value_or(0); }

  /// The last value of `variable`, which starts as `initial` and becomes `next` in each pass.
  Later carry(Value variable, Value initial, Value next) {
    carried_.add(variable, initial);
    next_.push_back(cast(next, variable.dtype()));
    return [this, place = next_.size() - 1] { return outputs_[place]; };
  }

  Later stacked(Value value) {
    while (value.made_by(kIdentity)) value = value.operand(0);
    if (const Value history = history_of(value)) return [history] { return history; };
    return [this, place = place_in(stacked_, value)] { return outputs_[next_.size() + place]; };
  }

  /// The sum of `term` over the passes, made once however many terms share it.
  Later summed(Value term) {
    Later& sum = sums_[{term.producer->index, term.output}];
    if (!sum) {
      sum = [make = new_sum(term), made = std::make_shared<Value>()] { return *made ? *made : *made = make(); };
    }
    return [&sum] { return sum(); };
  }

  /// Products and scattered rows are made once, from their stacked operands.
  Later new_sum(Value term) {
    const Instruction& source = *term.producer;
    const auto operand_varies = [&](Value operand) { return varies(operand); };
    if (source.is(primitive_of(Elementwise::Add)))
      return [a = summed(source.inputs[0]), b = summed(source.inputs[1])] { return sum_terms({a(), b()}); };
    if (source.is(kIdentity) || source.is(kTranspose) || source.is(kReshape)) {
      return [&source, sum = summed(source.inputs[0])] {
        return emit(*source.primitive, {sum()}, source.types[0].shape, source.attributes);
      };
    }
    if (source.is(kMatmul) && term.rank() == 2 && std::ranges::all_of(source.inputs, operand_varies)) {
      const Value left = source.inputs[0];
      const int64_t rows = length() * left.shape()[1];
      return [a = stacked(is_swap(left) ? left.operand(0) : swap_axes(left)), b = stacked(source.inputs[1]), rows,
              shape = term.shape()] {
        const Value joined = swap_axes(reshape(a(), {rows, shape[0]}));
        return matmul(joined, reshape(b(), {rows, shape[1]}));
      };
    }
    if (source.is(kScatterRows) && std::ranges::all_of(source.inputs, operand_varies)) {
      return [ids = stacked(source.inputs[0]), rows = stacked(source.inputs[1]), shape = term.shape()] {
        const Value all = ids();
        return scatter_rows(all, rows(), shape);
      };
    }
    const TensorType type{arithmetic_dtype(term.dtype()), term.shape()};
    const Value total = stand_in(*step_, type);
    const Later sum = carry(total, fill(*loop_.graph, type, 0), total + cast(term, type.dtype));
    return [sum, dtype = term.dtype()] { return cast(sum(), dtype); };
  }

  /// The instructions of the backward loop, in order. Notes what they read that is none of them.
  std::vector<Instruction*> cut_backward(const Values& results, Entering& scanned, Entering& captured) {
    std::vector<bool> needed(step_->capacity());
    const auto need = [&](Value value) {
      if (!value.made_by(kFeed) && !is_kept(value)) {
        needed[value.producer->index] = true;
        return;
      }
      const auto has = [&](const Entering& entering) { return std::ranges::count(entering.inner, value) > 0; };
      if (has(carried_) || has(scanned) || has(captured) || value == feeds_.back()) return;
      if (const Value history = history_of(value)) scanned.add(value, history);
      else captured.add(value, loop_.inputs[slot_of(*value.producer)]);
    };
    std::ranges::for_each(results, need);
    std::vector<Instruction*> instructions;
    for (Instruction* instruction : std::views::reverse(step_->order)) {
      const bool is_forward = instruction->index < forward_size_;
      if (!needed[instruction->index] && (is_forward || !is_noticed(instruction))) continue;
      require_value(!is_forward || !is_noticed(instruction),
                    "{} cannot be differentiated: {} stands in a branch of its step, and would have to run twice",
                    *loop_.origin.node, *instruction->origin.node);
      instructions.push_back(instruction);
      std::ranges::for_each(instruction->inputs, need);
    }
    std::ranges::reverse(instructions);
    return instructions;
  }

  void emit_backward() {
    Values results = next_;
    results.insert(results.end(), stacked_.begin(), stacked_.end());
    if (results.empty()) return;
    Entering scanned;
    Entering captured;
    const std::vector<Instruction*> instructions = cut_backward(results, scanned, captured);
    Entering all = carried_;
    for (const Entering* more : {&scanned, &captured}) {
      for (size_t i = 0; i < more->inner.size(); ++i) all.add(more->inner[i], more->outer[i]);
    }
    // If the gradients are constant, this ties the loop to the graph.
    if (all.outer.empty()) all.add(feeds_.front(), loop_.inputs.front());
    const LoopForm form{
        .carried = next_.size(), .scanned = scanned.inner.size(), .length = form_.length, .reverse = !form_.reverse};
    outputs_ = emit_scan(all.outer, form, [&](const Values& feeds) {
      BodyCopy copy(feeds.front().graph());
      for (size_t i = 0; i < all.inner.size(); ++i) copy.bind(all.inner[i], feeds[i]);
      if (feeds_.back()) copy.bind(feeds_.back(), feeds.back());
      copy.add(instructions);
      return copy(results);
    });
  }

  /// The rules of the step's instructions may have given those more outputs too, so the body is taken from the copy.
  void keep_in_forward() {
    std::vector<Instruction*> forward(step_->order.begin(), step_->order.begin() + static_cast<int64_t>(forward_size_));
    std::erase_if(forward, [](const Instruction* instruction) { return instruction->is(kResult); });
    loop_.body = new_body(*step_);
    BodyCopy copy(*loop_.body);
    copy.add(forward);
    size_t slot = 0;
    for (const Value value : copy(results_)) return_from_body(value, slot++, loop_.origin.device);
  }

  const Backward& op_;
  Instruction& loop_;
  LoopForm form_;
  std::shared_ptr<Graph> step_;  // the forward body, and then its gradient
  size_t forward_size_;
  Values feeds_;  // by slot
  Values results_;
  Values carried_seeds_;
  Entering scanned_seeds_;
  std::vector<bool> varies_;  // by instruction
  std::vector<bool> kept_;

  // Of the backward loop.
  Entering carried_;
  Values next_;
  Values stacked_;
  std::map<std::pair<size_t, int>, Later> sums_;
  Values outputs_;
};

}  // namespace

Values gradient_of_loop(const Backward& op) {
  require_value(LoopForm::of(op.attributes).length.has_value(), "{} cannot be differentiated",
                *op.output.producer->origin.node);
  return ScanGradient(op).run();
}

}  // namespace hetu
// NOLINTEND(misc-no-recursion)
