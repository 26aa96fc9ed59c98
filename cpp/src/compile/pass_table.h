// Every pass of the compiler, in the order in which they run.
//
// With HETU_VERIFY=1 the verifier follows each, and HETU_PRINT_PASSES prints what the passes that it names leave.
#pragma once

#include "compile/passes.h"

namespace hetu {

/// From the typed graph to a schedule whose writes of state come last. It changes `graph`.
Schedule run_graph_passes(Graph& graph, const CompileOptions& options);

/// The rest of the way. Under a memory limit they run for each budget, and `hoists` only for the first.
void run_schedule_passes(Schedule& schedule, Plan& plan, const CompileOptions& options, bool hoists);

}  // namespace hetu
