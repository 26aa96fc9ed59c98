// The primitives and the state behind an executor's `Precision`.
#pragma once

#include "graph/basic_primitives.h"

namespace hetu {

// The executor's f64 scalars for loss scaling. The counts are of runs in a row.
inline constexpr StateKey kLossScaleKey{-1, 2};
inline constexpr StateKey kGoodStepsKey{-1, 3};
inline constexpr StateKey kBadStepsKey{-1, 4};

/// Names the Autoflex state of one of the tensors that a node makes. A node's own states have no negative slots.
constexpr StateKey flex_key(int64_t node, int64_t site) { return {node, -1 - site}; }
constexpr int64_t flex_site(StateKey key) { return -1 - key.slot; }

/// Reads one of the scalars above, which lie on the executor's `device`.
Value read_executor_scalar(Graph& graph, StateKey key, Device device);

/// Takes an f64 scalar that is finite if one training node's gradients are. `apply_precision` replaces it with 1 if
/// those of all training nodes are, and otherwise 0.
extern const Primitive kGradientsFit;

/// An f32 to the f64 sum of its squares, with extent 1 along each axis. The squares are f64, so none is out of range.
extern const Primitive kSumSquares;

/// Records a fault if its input holds a NaN. "made" is a `Making`. Its output means nothing.
extern const Primitive kCheckNan;
enum class Making : uint8_t { Forward, Backward, Given };

/// (f64 state, f32 largest magnitude of a tensor) to the next state, and the f32 scale of that tensor.
/// See primitives/precision/autoflex.h.
extern const Primitive kAutoflex;

}  // namespace hetu
