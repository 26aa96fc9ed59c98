// What an optimizer needs to know of the variables that parameter servers hold.
#pragma once

#include "train/update_rules.h"

namespace hetu {

class RemoteVariables {
 public:
  virtual ~RemoteVariables() = default;
  virtual bool holds(const NodeData& variable) const = 0;
  /// Whether it is a table of theirs. A worker has no room for the dense sum of such a variable's gradients.
  virtual bool holds_table(const NodeData& variable) const = 0;
};

// The runtime replaces these two before the passes. With "accumulates", their gradient is this run's, and joins the
// sums that the worker keeps for the rows of the node "variable".

/// (gradient, rate, step's number) to nothing: the servers update "variable", with "l2reg" and "weight_decay". The
/// attributes "counts", "ends" and "factor" give the places of those further inputs: see `ServedUpdate`.
extern const Primitive kPushGradient;
/// A worker's gradient to the f64 sum of the squares of what all workers' add up to.
extern const Primitive kServedSquares;

/// Each is an f64 scalar, or none for 1.
struct ServedUpdate {
  Value counts;  ///< Where it is 0, the worker takes its step without a gradient.
  Value ends;    ///< Where it is 0, the step goes on, and nothing is pushed yet.
  Value factor;  ///< Multiplies the gradient.
  bool accumulates = false;
};

/// Takes the place of `emit_update`.
void emit_push(const NodeData& variable, const Update& update, const Decay& decay, const ServedUpdate& served);
Value served_squares(const NodeData& variable, Value gradient, bool accumulates);

}  // namespace hetu
