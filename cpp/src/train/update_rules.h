// The optimizers' formulas, written once as graph: for dense tensors and gathered rows, on any device.
#pragma once

#include "train/optimizer_settings.h"
#include "train/stochastic_rounding.h"

namespace hetu {

/// One step of one variable, or of some of its rows. A rule replaces `parameter` and `slots`.
struct Update {
  const Attributes& hyper;
  Value rate;   ///< f64 scalar
  Value count;  ///< f64 scalar: this step's number, from 1
  Value gradient;
  Value parameter;
  Values slots;
  Values powers;  ///< f64 scalars in place of `count`: Adam's betas, raised to it already.
  Value factor;   ///< If set, an f64 scalar that multiplies the gradient.
  Value applies;  ///< If set, a scalar or a column. Where it is 0, the states keep their values.

  /// It must be set if a state is in half precision. The variable's `place` among those of its step keys the draws.
  const StochasticRounding* rounding = nullptr;
  int64_t place = 0;
};

struct Decay {
  double l2reg = 0;         ///< This share of the parameter joins a dense gradient.
  double weight_decay = 0;  ///< This share of the parameter, times the rate, is taken off before the rule applies.
};

struct UpdateRule {
  std::string_view name;
  std::vector<std::string_view> slots;  ///< The tensors that it keeps beside each variable.
  bool moves_all_rows = false;          ///< Even those that a row-sparse gradient leaves out.
  void (*apply)(Update&) = nullptr;
  bool row_wise = false;  ///< Its slots have one element for each row.
};

const UpdateRule& sgd_rule();
const UpdateRule& momentum_rule();          ///< "momentum", "nesterov"
const UpdateRule& adagrad_rule();           ///< "eps"
const UpdateRule& row_wise_adagrad_rule();  ///< "eps"
const UpdateRule& adam_rule();              ///< "beta1", "beta2", "epsilon"

/// One element for each row of `shape`, with the same rank.
Shape column_shape(const Shape& shape);

/// Of each slot that `rule` keeps for a variable.
TensorType slot_type(const UpdateRule& rule, const TensorType& variable);

/// Zero in place of a subnormal number: a slot that decays would stay one for good, and arithmetic on it is slow.
Value flushed(Value slot);

/// `a` where `condition`, of any dtype, is not 0 or is none; otherwise `b`.
Value chosen(Value condition, Value a, Value b);

/// Assigns the next values of `states`, which are the parameter and its slots. `update` has all but those two.
void emit_update(const UpdateRule& rule, Update update, const Values& states, const Decay& decay = {});

}  // namespace hetu
