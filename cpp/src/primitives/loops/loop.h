// Emitting a `kLoop`, whose contract is that of `LoopForm`.
#pragma once

#include "graph/control_primitives.h"
#include "primitives/loops/loop_form.h"

namespace hetu {

/// The type of one element along the first axis, and that of `length` such elements.
inline TensorType element_of(const TensorType& stack) { return {stack.dtype, stack.shape.slice(1)}; }
inline TensorType stack_of(const TensorType& element, int64_t length) {
  return {element.dtype, Shape{length}.followed_by(element.shape)};
}

/// An empty body for a loop that `outer` is about to get.
std::shared_ptr<Graph> new_body(const Graph& outer);

/// The body's position, which follows the loop's `inputs`.
Value position_feed(Graph& body, size_t inputs);

/// Makes `value` a result of a body, on `device`.
void return_from_body(Value value, size_t slot, Device device);

/// From the body's feeds, with the position last, to its results.
using ScanStep = std::function<Values(const Values& feeds)>;

/// A loop of `form.length` passes over `inputs`. Returns all its outputs.
Values emit_scan(const Values& inputs, LoopForm form, const ScanStep& step);

/// The rule of `kLoop`. Its `inputs` may lack those whose gradients are not wanted.
Values gradient_of_loop(const Backward& op);

/// Lets the body of `loop` read the variables that it captures as state, so that its plan may keep them packed.
void read_state_in_body(const Instruction& loop);

}  // namespace hetu
