// How a batch counts for more or less than the others of its step, or for nothing.
#pragma once

#include "primitives/distributed/replicas.h"

namespace hetu {

/// The value of the node that a user gave as a weight, as an f64 scalar. One that is negative or not finite refuses
/// the run.
Value checked_weight(Value given, const NodeData& node);

/// Each of `gradients` times `weight`, an f64 scalar. Where that is 0 they are zero, even if they were NaN, and a
/// row-sparse one has no rows. `source` is the node of the weight, if it has one.
///
/// A gradient that has passed a collective holds terms of other replicas' batches, so it is returned as it is, and
/// `weigh_before_collectives` weighs what goes into it.
Values weighted_gradients(Replicas* replicas, Values gradients, Value weight, const NodeData* source);

/// Call it once the whole graph is lowered.
void weigh_before_collectives(Graph& graph, const Replicas& replicas);

/// For a replica that has no batch: leaves out the assignments, other than an optimizer's, that follow from an empty
/// feed or from one of the placeholders `stand_ins`. What follows through a collective is every replica's, and stays.
void drop_assignments_from(Graph& graph, std::span<const int64_t> stand_ins);

}  // namespace hetu
