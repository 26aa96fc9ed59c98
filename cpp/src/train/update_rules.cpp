#include "train/update_rules.h"

#include "ops/primitives.h"

namespace hetu {
namespace {

/// A scalar that was computed in float64, for use on the variable.
Value scalar(const Update& update, Value exact) { return cast(exact, update.parameter.dtype()); }

void sgd(Update& u) { u.parameter = u.parameter - u.gradient * scalar(u, u.rate); }

void momentum(Update& u) {
  const double mu = u.hyper.number("momentum");
  const Value descent = u.gradient * scalar(u, u.rate);
  Value& velocity = u.slots[0];
  if (u.hyper.flag("nesterov")) {
    velocity = (velocity - descent) * mu;
    u.parameter = u.parameter + (velocity - descent);
  } else {
    velocity = velocity * mu - descent;
    u.parameter = u.parameter + velocity;
  }
}

void adagrad(Update& u) {
  Value& squares = u.slots[0];
  squares = squares + u.gradient * u.gradient;
  u.parameter = u.parameter - u.gradient * scalar(u, u.rate) / (sqrt(squares) + u.hyper.number("eps"));
}

void adam(Update& u) {
  const double beta1 = u.hyper.number("beta1");
  const double beta2 = u.hyper.number("beta2");
  Value& mean = u.slots[0];
  Value& squares = u.slots[1];
  mean = mean * beta1 + u.gradient * (1 - beta1);
  squares = squares * beta2 + u.gradient * u.gradient * (1 - beta2);
  // Both bias corrections move into two scalars, which leaves one root and one division for each element.
  const auto correction = [&](size_t which, double beta) {
    return 1 - (u.powers.empty() ? pow(fill_like(u.count, beta), u.count) : u.powers[which]);
  };
  const Value root = sqrt(correction(1, beta2));
  const Value step = scalar(u, u.rate * root / correction(0, beta1));
  u.parameter = u.parameter - mean * step / (sqrt(squares) + scalar(u, root * u.hyper.number("eps")));
}

}  // namespace

const UpdateRule& sgd_rule() {
  static const UpdateRule rule{"sgd", {}, false, sgd};
  return rule;
}

const UpdateRule& momentum_rule() {
  static const UpdateRule rule{"momentum", {"velocity"}, true, momentum};
  return rule;
}

const UpdateRule& adagrad_rule() {
  static const UpdateRule rule{"adagrad", {"accumulator"}, false, adagrad};
  return rule;
}

const UpdateRule& adam_rule() {
  static const UpdateRule rule{"adam", {"m", "v"}, false, adam};
  return rule;
}

void emit_update(const UpdateRule& rule, Update update, const Values& states, double l2reg) {
  const DType dtype = arithmetic_dtype(states[0].dtype());
  const bool sparse = update.gradient.made_by(kScatterRows);
  const Value ids = sparse && !rule.moves_all_rows ? merge_rows(update.gradient) : Value{};
  const auto read = [&](Value state) { return cast(ids ? gather_rows(state, ids) : state, dtype); };
  const auto write = [&](Value state, Value value) { ids ? assign_rows(state, ids, value) : assign(state, value); };

  update.gradient = cast(ids ? ids.sibling(1) : update.gradient, dtype);
  update.parameter = read(states[0]);
  for (const Value slot : std::span(states).subspan(1)) update.slots.push_back(read(slot));
  if (!sparse && l2reg != 0) update.gradient = update.gradient + update.parameter * l2reg;
  rule.apply(update);
  write(states[0], update.parameter);
  for (size_t slot = 0; slot < update.slots.size(); ++slot) write(states[slot + 1], update.slots[slot]);
}

}  // namespace hetu
