// What an optimizer needs to know of the variables that parameter servers hold.
#pragma once

#include "train/update_rules.h"

namespace hetu {

class RemoteVariables {
 public:
  virtual ~RemoteVariables() = default;
  virtual bool holds(const NodeData& variable) const = 0;
};

/// (gradient, rate, step's number) to nothing: the servers update the node "variable", with "l2reg" and
/// "weight_decay". Where a fourth input is 0, the worker takes its step without a gradient. The runtime replaces it
/// before the passes.
extern const Primitive kPushGradient;

/// Takes the place of `emit_update`.
void emit_push(const NodeData& variable, const Update& update, const Decay& decay);

}  // namespace hetu
