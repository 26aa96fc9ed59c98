// Logarithms of probabilities, from the logits that made them. A probability rounds to 0 or 1 long before its logit
// stops mattering.
#include <algorithm>
#include <array>
#include <map>

#include "graph/autodiff.h"
#include "graph/control_primitives.h"
#include "graph/ordering.h"
#include "primitives/along_axis.h"
#include "primitives/loss.h"
#include "primitives/ordering.h"

namespace hetu {
namespace {

bool applies(Value x, Elementwise function) { return x.made_by(primitive_of(function)); }

bool is_number(Value x, double number) {
  while (x.producer->primitive->kind == PrimitiveKind::View || x.made_by(kCopy) || x.made_by(kSwitch)) x = x.operand(0);
  const std::optional<Scalar> value = constant_of(x);
  return value && value->number == number;
}

/// The other operand, if `x` is `function` of `number` and that, in either order.
Value beside_number(Value x, Elementwise function, double number) {
  if (!applies(x, function)) return {};
  if (is_number(x.operand(0), number)) return x.operand(1);
  return is_number(x.operand(1), number) ? x.operand(0) : Value{};
}

/// p, if `x` is -p.
Value negated_in(Value x) {
  return applies(x, Elementwise::Neg) ? x.operand(0) : beside_number(x, Elementwise::Mul, -1);
}

/// p, if `x` is 1 - p.
Value complemented_in(Value x) {
  if (applies(x, Elementwise::Sub) && is_number(x.operand(0), 1)) return x.operand(1);
  const Value term = beside_number(x, Elementwise::Add, 1);
  return term ? negated_in(term) : Value{};
}

/// p, if `x` is a reduction of p to its minimum.
Value minimised_in(Value x) {
  return applies(x, Elementwise::Neg) && x.operand(0).made_by(kMax) ? negated_in(x.operand(0).operand(0)) : Value{};
}

bool takes_extremes(Value x) {
  return applies(x, Elementwise::Maximum) || applies(x, Elementwise::Minimum) || x.made_by(kMax) ||
         x.made_by(kMaxPool) || minimised_in(x);
}

/// Whether some elements of `x` may come from none of its operands.
bool may_pad(Value x) {
  if (!x.made_by(kGatherRows)) return x.made_by(kEmbed);
  Value ids = under_views(x.operand(1));
  if (ids.made_by(kElementIds)) ids = under_views(ids.operand(0));
  const bool checked = ids.made_by(kCheckIds) || ids.made_by(kCheckIndices);
  return checked ? ids.producer->attributes.flag("ignores") : !ids.made_by(kArgsort);
}

/// The values among whose elements those of `x` were chosen, if it is only a move, a join or a choice.
Values moved_into(Value x) {
  if (applies(x, Elementwise::Select)) return {x.operand(1), x.operand(2)};
  if (const Value all = minimised_in(x)) return {all};
  if (x.made_by(kConcat) || x.made_by(kMerge) || x.made_by(kSwitch) || takes_extremes(x)) {
    const std::span<const Value> operands = data_inputs(*x.producer);
    return {operands.begin(), operands.end()};
  }
  static constexpr std::array kMoves{&kReshape,  &kTranspose,    &kBroadcast,     &kSlice, &kEmbed,
                                     &kIdentity, &kStopGradient, &kFullPrecision, &kCopy,  &kGatherRows};
  const bool moves = std::ranges::count(kMoves, x.producer->primitive) > 0;
  return moves && is_floating(x.operand(0).dtype()) ? Values{x.operand(0)} : Values{};
}

/// The same move of other `parts`. Half precision is widened, and padding is zero.
Value moved_like(Value x, Values parts) {
  const Instruction& move = *x.producer;
  const DType dtype = arithmetic_dtype(x.dtype());
  if (x.made_by(kCopy)) return cast(parts[0], dtype);
  if (x.made_by(kSwitch)) return switched(parts[0], x.operand(1), move.attributes.flag("side"));
  if (applies(x, Elementwise::Select)) return select(x.operand(0), parts[0], parts[1]);
  if (minimised_in(x)) return -max_to(-parts[0], x.shape());
  if (x.made_by(kEmbed)) {
    const Attributes& box = move.attributes;
    return emit(kEmbed, parts, x.shape(), {{"begin", box.list("begin")}, {"step", box.list("step")}, {"fill", 0}});
  }
  // The gradient of a table of probabilities was dense when it reached the logits, and stays so.
  if (x.made_by(kGatherRows)) parts[0] = emit(kReshape, {parts[0]}, parts[0].shape());
  parts.insert(parts.end(), move.inputs.begin() + std::ssize(parts), move.inputs.end());
  std::vector<TensorType> types = move.types;
  types[0].dtype = dtype;
  return x.graph().emit(*move.primitive, std::move(parts), std::move(types), move.attributes);
}

/// Finds the elements of some probabilities that one primitive made, behind all that only moved them.
class Provenance {
 public:
  /// With `as_logits` it also looks behind 1 - p, which negates them.
  Provenance(Value probabilities, const Primitive& maker, bool as_logits)
      : probabilities_(probabilities), maker_(maker) {
    for (Values pending{probabilities}; !pending.empty();) {
      const Value x = pending.back();
      pending.pop_back();
      if (steps_.contains(key_of(x))) continue;
      const Value complemented = as_logits ? complemented_in(x) : Value{};
      const Step& step = steps_[key_of(x)] = {x, complemented ? Values{complemented} : moved_into(x), !!complemented};
      pending.insert(pending.end(), step.parts.begin(), step.parts.end());
    }
    for (auto& [key, step] : steps_) classify(step);
  }

  /// `stable(source)` for those elements, and `plain(probabilities)` for the others. The source is `source_of` each
  /// result of the primitive, moved as the probabilities were.
  Value compute(const OfValue& source_of, const OfValue& stable, const OfValue& plain) const {
    const Step& last = steps_.at(key_of(probabilities_));
    if (!last.some) return plain(probabilities_);
    const auto constant = [](Value x, double number) {
      return fill(x.graph(), {arithmetic_dtype(x.dtype()), x.shape()}, number);
    };
    Value result =
        stable(rebuilt(Track::Source, [&](Value x) { return x.made_by(maker_) ? source_of(x) : constant(x, 0); }));
    const Value found =
        last.all ? Value{} : rebuilt(Track::Mask, [&](Value x) { return constant(x, x.made_by(maker_) ? 1 : 0); });
    // What is not chosen gets a gradient of zero, which a slope that is not finite would turn into NaN.
    const Value harmless = constant(probabilities_, 0.5);
    if (last.passes_target) {
      const Value copy = rebuilt(Track::Probability, [](Value x) { return stop_gradient(for_arithmetic(x)); });
      result = with_gradient_of(result, result + plain(found ? select(found, copy, harmless) : copy));
    }
    return found ? select(found, result, plain(select(found, harmless, probabilities_))) : result;
  }

 private:
  enum class Track : uint8_t { Source, Mask, Probability };
  using Key = std::pair<size_t, int>;  // sorts operands before their readers

  struct Step {
    Value value;
    Values parts;
    bool complements = false;
    bool some = false;  // of its elements come from the primitive
    bool all = false;
    bool passes_target = false;  // a gradient may be asked for on the way
  };

  static Key key_of(Value x) { return {x.producer->index, x.output}; }

  void classify(Step& step) const {
    const auto has = [&](bool Step::* flag) { return [&, flag](Value part) { return steps_.at(key_of(part)).*flag; }; };
    if (step.parts.empty()) {
      step.some = step.all = step.value.made_by(maker_);
      return;
    }
    step.all = std::ranges::all_of(step.parts, has(&Step::all)) && !may_pad(step.value);
    // Logits keep the order of their probabilities, but cannot be compared with anything else.
    step.some = takes_extremes(step.value) ? step.all : std::ranges::any_of(step.parts, has(&Step::some));
    step.passes_target =
        step.some && (step.value.made_by(kIdentity) || std::ranges::any_of(step.parts, has(&Step::passes_target)));
  }

  Value rebuilt(Track track, const OfValue& start) const {
    std::map<Key, Value> made;
    for (const auto& [key, step] : steps_) {
      const Value x = step.value;
      if (!step.some) continue;
      Values parts;
      for (const Value part : step.parts)
        parts.push_back(made.contains(key_of(part)) ? made.at(key_of(part)) : start(part));
      Value& result = made[key];
      if (parts.empty()) result = start(x);
      else if (step.complements && track == Track::Mask) result = parts[0];
      else if (step.complements) result = track == Track::Source ? -parts[0] : 1 - parts[0];
      else if (x.made_by(kIdentity) && track != Track::Mask) result = bypass(parts[0], x, track == Track::Probability);
      else result = moved_like(x, std::move(parts));
    }
    return made.at(key_of(probabilities_));
  }

  Value probabilities_;
  const Primitive& maker_;
  std::map<Key, Step> steps_;
};

Value from_sigmoids(Value probabilities, const OfValue& of_logits, const OfValue& otherwise) {
  const auto logits_of = [](Value sigmoid) { return sigmoid.operand(0); };
  return Provenance(probabilities, primitive_of(Elementwise::Sigmoid), true).compute(logits_of, of_logits, otherwise);
}

}  // namespace

Value from_logits(Value probabilities, const OfValue& of_logits, const OfValue& otherwise) {
  return from_sigmoids(probabilities, of_logits, [&](Value rest) {
    return Provenance(rest, kSoftmax, true).compute(softmax_log_odds, of_logits, otherwise);
  });
}

Value stable_log(Value probabilities, MaskedRows masked_rows, const OfValue& otherwise) {
  // With the label 0 the slope is a sigmoid alone, which keeps its digits in both tails.
  const auto log_sigmoid = [](Value z) { return -elementwise(Elementwise::BceLogit, {-z, fill_like(z, 0)}); };
  return from_sigmoids(probabilities, log_sigmoid, [&](Value rest) {
    return Provenance(rest, kSoftmax, false).compute([&](Value softmax) {
      return log_softmax(softmax.operand(0), masked_rows);
    }, std::identity(), otherwise);
  });
}

}  // namespace hetu
