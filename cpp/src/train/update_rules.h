// The optimizers' formulas, written once as graph: for dense tensors and gathered rows, on any device.
#pragma once

#include <mutex>

#include "graph/operator.h"
#include "hetu/train/schedules.h"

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
};

struct UpdateRule {
  std::string_view name;
  std::vector<std::string_view> slots;  ///< The tensors that it keeps beside each variable.
  bool moves_all_rows = false;          ///< Even those that a row-sparse gradient leaves out.
  void (*apply)(Update&) = nullptr;
};

const UpdateRule& sgd_rule();
const UpdateRule& momentum_rule();  ///< "momentum", "nesterov"
const UpdateRule& adagrad_rule();   ///< "eps"
const UpdateRule& adam_rule();      ///< "beta1", "beta2", "eps"

/// Assigns the next values of `states`, which are the parameter and its slots. `update` has all but those two.
void emit_update(const UpdateRule& rule, Update update, const Values& states, double l2reg = 0);

/// What an optimizer shares with its nodes.
struct OptimizerSettings : Payload {
  OptimizerSettings(const UpdateRule& rule, Attributes hyper, double slot_fill = 0)
      : rule(rule), hyper(std::move(hyper)), slot_fill(slot_fill) {}

  std::shared_ptr<Scheduler> schedule() const {
    const std::scoped_lock lock(mutex_);
    return schedule_;
  }

  void set_schedule(std::shared_ptr<Scheduler> schedule) {
    const std::scoped_lock lock(mutex_);
    schedule_.swap(schedule);
  }

  const UpdateRule& rule;
  Attributes hyper;
  double slot_fill;

 private:
  mutable std::mutex mutex_;
  std::shared_ptr<Scheduler> schedule_;
};

}  // namespace hetu
