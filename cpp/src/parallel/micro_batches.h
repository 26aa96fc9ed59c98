// A worker's graph is first written for one micro-batch, with the primitives here wherever the others matter. It is
// then unrolled into one step, which a pipeline's stages run in an order that overlaps.
#pragma once

#include "graph/typed_graph.h"

namespace hetu {

/// Of [outer, micro-batches, inner], this one's [outer, 1, inner]; and the inverse.
Value this_micro_batch(Value x);
Value all_micro_batches(Value x, int count);

/// The sum of all micro-batches' terms, or their maximum.
Value over_micro_batches(Value term, bool maximum);

/// `x`, such that each micro-batch does for itself whatever is done with it.
Value for_each_micro_batch(Value x);

/// What a send and its receive must agree on to keep their order: the `level` is the count of times that all
/// micro-batches were joined on the way to the value.
void note_turn(Instruction& message, int level, bool per_micro_batch);

struct MicroBatchOrder {
  int count = 1;

  /// The forward passes that the stage begins before its first backward pass. With all, the order is GPipe's, and
  /// otherwise 1F1B.
  int depth = 1;

  /// For an estimate, fewer than `count`: enough of them to show the memory that they take.
  int unrolled = 1;
};

void unroll_micro_batches(const Graph& first, Graph& step, const MicroBatchOrder& order);

}  // namespace hetu
