// Runs the phases of some micro-batches in the order of a schedule.
#pragma once

#include "runtime/run_context.h"

namespace hetu {

/// The results of each micro-batch.
std::vector<std::vector<Result>> run_schedule(Pipeline schedule, std::vector<MicroBatch>& batches, RunContext& context,
                                              VariableStore& store, void (*poll)());

}  // namespace hetu
