// From a fetch list and the types of its feeds to what a run replays.
#pragma once

#include "compile/plan.h"
#include "parallel/micro_batches.h"
#include "parallel/phases.h"
#include "runtime/variable_store.h"

namespace hetu {

struct LearnedType;
struct PipelinePlan;
class ServerSteps;
class TableSteps;

struct PlanOptions {
  bool training = false;
  CompileOptions compile;
  bool in_phases = false;
  std::vector<int64_t> row_capacities;  ///< See `Replicas`, also for the next.
  std::optional<double> batch_share;
  std::vector<int64_t> stand_ins;  ///< The ids of the placeholders whose stream has run out on this replica.
  bool estimates = false;          ///< It will never run, and may leave out most of its micro-batches.

  bool operator==(const PlanOptions&) const = default;
};

/// A plan, with what it was made for.
struct CachedPlan {
  /// Roughly the memory that dropping it would free.
  size_t bytes() const;

  std::vector<FeedType> feed_types;
  PlanOptions options;

  Plan plan;
  std::vector<FetchForm> forms;
  std::vector<int64_t> row_counts;
  std::shared_ptr<const ServerSteps> servers;  ///< Null in a job without them.
  std::shared_ptr<const TableSteps> tables;    ///< Null unless it reads dynamic tables of this process.
  std::unique_ptr<PipelinePlan> pipeline;      ///< In place of `plan`, if it was made in phases.

  // Under a strategy.
  std::optional<Parallel> parallel;
  int64_t rows = 1;  ///< Of the whole batch.
  MicroBatchOrder micro_batches;
  bool stages_overlap = true;
  bool is_provisional = false;  ///< It serves only until the weights have found their places.

  /// The plan for a run that this one has stopped.
  std::function<std::shared_ptr<const CachedPlan>(const LearnedType&)> replan;
};

/// One micro-batch's step, as a plan for each phase. The members mean what they do in `PhaseGraphs`.
struct PipelinePlan {
  std::array<CachedPlan, 3> phases;
  std::vector<PhaseGraphs::Handover> handovers;
  std::array<std::vector<size_t>, 3> results;
  size_t result_count = 0;
  int depth = 1;  ///< The micro-batches that this stage starts before it finishes one.
};

/// Whether each micro-batch's update follows its backward pass, while later ones are under way.
constexpr bool updates_at_once(Pipeline schedule) {
  return schedule == Pipeline::PipeDream || schedule == Pipeline::HetPipe;
}

/// What a fetch list lends to the making of its plans.
struct PlanSource {
  const std::vector<Node>& order;  ///< The topological order of `fetches`.
  const std::vector<Node>& fetches;
  const ProcessGroup& involved;  ///< The workers of this replica that run it.
  const Precision& precision;
  const void* identity;
  std::vector<StateKey> accumulated;  ///< The last feeds list the rows that these mark.
};

std::shared_ptr<CachedPlan> make_plan(const PlanSource& source, const std::vector<FeedType>& feed_types,
                                      const PlanOptions& options, VariableStore& store);

/// Compiles the graph, and gives the plan the store's tensors.
Plan bound_plan(Graph& graph, const CompileOptions& options, VariableStore& store);

/// For a worker that has no part in a run of so many fetches.
std::shared_ptr<const CachedPlan> idle_plan(size_t fetches);

}  // namespace hetu
