#include "train/update_rules.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "primitives/primitives.h"

namespace hetu {
namespace {

/// A scalar that was computed in float64, for use on the variable.
Value scalar(const Update& update, Value exact) { return cast(exact, update.parameter.dtype()); }

double least_normal(DType dtype) {
  return dtype == DType::Float64 ? std::numeric_limits<double>::min() : std::numeric_limits<float>::min();
}

/// What is added to the root of a slot. One that is meant to guard the division must cover what `flushed` takes away.
double root_offset(const Update& update, std::string_view name) {
  const double offset = update.hyper.number(name);
  return offset > 0 ? std::max(offset, std::sqrt(least_normal(update.parameter.dtype()))) : 0;
}

void sgd(Update& u) { u.parameter = u.parameter - u.gradient * scalar(u, u.rate); }

void momentum(Update& u) {
  const double mu = u.hyper.number("momentum");
  const Value descent = u.gradient * scalar(u, u.rate);
  Value& velocity = u.slots[0];
  if (u.hyper.number("nesterov") != 0) {
    velocity = flushed((velocity - descent) * mu);
    u.parameter = u.parameter + (velocity - descent);
  } else {
    velocity = flushed(velocity * mu - descent);
    u.parameter = u.parameter + velocity;
  }
}

void descend_by_root(Update& u, Value square) {
  Value& squares = u.slots[0];
  squares = flushed(squares + square);
  u.parameter = u.parameter - u.gradient * scalar(u, u.rate) / (sqrt(squares) + root_offset(u, "eps"));
}

void adagrad(Update& u) { descend_by_root(u, u.gradient * u.gradient); }

void row_wise_adagrad(Update& u) {
  const auto width = static_cast<double>(std::max<int64_t>(u.gradient.shape().slice(1).elements(), 1));
  descend_by_root(u, sum_to(u.gradient * u.gradient, u.slots[0].shape()) / width);
}

void adam(Update& u) {
  const double beta1 = u.hyper.number("beta1");
  const double beta2 = u.hyper.number("beta2");
  Value& mean = u.slots[0];
  Value& squares = u.slots[1];
  mean = flushed(mean * beta1 + u.gradient * (1 - beta1));
  squares = flushed(squares * beta2 + u.gradient * u.gradient * (1 - beta2));
  // Both bias corrections move into two scalars, which leaves one root and one division for each element.
  const auto correction = [&](size_t which, double beta) {
    return 1 - (u.powers.empty() ? pow(fill_like(u.count, beta), u.count) : u.powers[which]);
  };
  const Value root = sqrt(correction(1, beta2));
  const Value step = scalar(u, u.rate * root / correction(0, beta1));
  u.parameter = u.parameter - mean * step / (sqrt(squares) + scalar(u, root * root_offset(u, "epsilon")));
}

}  // namespace

// The rules are never freed, since a thread may still be planning at exit.
const UpdateRule& sgd_rule() {
  static const UpdateRule& rule = *new UpdateRule{"sgd", {}, false, sgd};
  return rule;
}

const UpdateRule& momentum_rule() {
  static const UpdateRule& rule = *new UpdateRule{"momentum", {"velocity"}, true, momentum};
  return rule;
}

const UpdateRule& adagrad_rule() {
  static const UpdateRule& rule = *new UpdateRule{"adagrad", {"accumulator"}, false, adagrad};
  return rule;
}

const UpdateRule& row_wise_adagrad_rule() {
  static const UpdateRule& rule = *new UpdateRule{"row_wise_adagrad", {"accumulator"}, false, row_wise_adagrad, true};
  return rule;
}

const UpdateRule& adam_rule() {
  static const UpdateRule& rule = *new UpdateRule{"adam", {"m", "v"}, false, adam};
  return rule;
}

Shape column_shape(const Shape& shape) {
  Shape column = Shape::filled(shape.rank(), 1);
  if (!shape.empty()) column[0] = shape[0];
  return column;
}

TensorType slot_type(const UpdateRule& rule, const TensorType& variable) {
  return {arithmetic_dtype(variable.dtype), rule.row_wise ? column_shape(variable.shape) : variable.shape};
}

Value flushed(Value slot) {
  return elementwise(Elementwise::Flush, {slot, fill_like(slot, least_normal(slot.dtype()))});
}

Value chosen(Value condition, Value a, Value b) { return condition ? select(cast(condition, a.dtype()), a, b) : a; }

void emit_update(const UpdateRule& rule, Update update, const Values& states, const Decay& decay) {
  const DType dtype = arithmetic_dtype(states[0].dtype());
  const bool sparse = update.gradient.made_by(kScatterRows);
  const auto [ids, rows] =
      sparse && !rule.moves_all_rows ? merge_rows(update.gradient) : std::pair(Value{}, update.gradient);
  update.gradient = cast(rows, dtype);
  Values old;
  for (const Value state : states) old.push_back(cast(ids ? gather_rows(state, ids) : state, dtype));
  update.parameter = old[0];
  update.slots.assign(old.begin() + 1, old.end());

  if (update.factor) {
    // In two parts, since the factor for a huge gradient is too small for float32. The second is 1 otherwise.
    const Value first = maximum(update.factor, fill_like(update.factor, 0x1p-100));
    update.gradient = update.gradient * scalar(update, first) * scalar(update, update.factor / first);
  }
  if (!sparse && decay.l2reg != 0) update.gradient = update.gradient + update.parameter * decay.l2reg;
  if (decay.weight_decay != 0) {
    update.parameter = update.parameter * scalar(update, 1 - update.rate * decay.weight_decay);
  }
  rule.apply(update);

  // The variable comes last, since workers that share its update out gather it first, which ends a fused program.
  for (size_t i = states.size(); i-- > 0;) {
    Value value = i == 0 ? update.parameter : update.slots[i - 1];
    if (size_of(states[i].dtype()) < size_of(dtype)) {
      value = (*update.rounding)(value, states[i].dtype(), update.place * std::ssize(states) + static_cast<int64_t>(i),
                                 ids);
    }
    value = chosen(update.applies, value, old[i]);
    ids ? assign_rows(states[i], ids, value) : assign(states[i], value);
  }
}

}  // namespace hetu
