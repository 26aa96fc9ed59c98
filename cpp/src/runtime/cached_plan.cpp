#include "runtime/cached_plan.h"

#include <algorithm>

#include "compile/graph/narrow_slices.h"
#include "compile/precision/precision.h"
#include "core/dry_run.h"
#include "graph/rewrite.h"
#include "ops/variable.h"
#include "parallel/overlap.h"
#include "parallel/partition.h"
#include "parallel/shardable_forms.h"
#include "primitives/distributed/communication.h"
#include "primitives/distributed/replicas.h"
#include "runtime/job/cluster.h"
#include "runtime/job/strategy_search.h"
#include "runtime/servers/server_steps.h"
#include "runtime/tables/table_steps.h"
#include "train/batch_weight.h"

namespace hetu {
namespace {

// Each replica draws random values of its own.
constexpr int kReplicaShift = 40;

void bind_states(Plan& plan, VariableStore& store) {  // NOLINT(misc-no-recursion): as deep as loops nest
  for (Region& region : plan.regions) {
    if (region.storage != Storage::State) continue;
    if (has_dynamic_rows(region.type)) region.address = &store.dynamic_column(region.key).address();
    else region.tensor = store.tensor(region.key, region.type);
  }
  plan.watches = &store.watches;
  for (const StateKey key : plan.written) store.own(key);
  if (plan.first_step > 0) plan.prologue = std::make_shared<Prologue>(plan, store.derived);
  for (const Step& step : plan.steps) {
    if (step.body) bind_states(*step.body, store);
  }
}

size_t bytes_held_by(const Plan& plan) {  // NOLINT(misc-no-recursion): as deep as loops nest
  constexpr size_t kStepBytes = 1024;     // with its kernel and its lists
  size_t bytes = plan.steps.size() * kStepBytes + plan.regions.size() * sizeof(Region);
  if (plan.prologue) bytes += plan.prologue->own_bytes();
  for (const Step& step : plan.steps) bytes += step.body ? bytes_held_by(*step.body) : 0;
  return bytes;
}

std::unique_ptr<PipelinePlan> plan_phases(const Graph& step, int depth, const CachedPlan& cached,
                                          VariableStore& store) {
  const bool stash_weights = depth > 1 && updates_at_once(store.job.options.pipeline.value_or(Pipeline::GPipe));
  PhaseGraphs split;
  split_phases(step, cached.feed_types.size() + 1, stash_weights, cached.options.compile.results_on_host, split);
  auto pipeline =
      std::make_unique<PipelinePlan>(PipelinePlan{{}, split.handovers, split.results, split.result_count, depth});
  CompileOptions options = cached.options.compile;
  options.results_on_host = false;
  for (size_t phase = 0; phase < split.graphs.size(); ++phase) {
    pipeline->phases[phase].plan = bound_plan(split.graphs[phase], options, store);
    pipeline->phases[phase].forms.assign(split.results[phase].size(), {FetchForm::Kind::Dense});
  }
  return pipeline;
}

/// If one worker's plan misses the limit, all throw, and name what would do for all.
Plan plan_within_limit(Graph& graph, const CompileOptions& options, VariableStore& store) {
  Plan plan;
  int64_t least = 0;
  try {
    plan = bound_plan(graph, options, store);
  } catch (const MemoryLimitError& error) {
    least = static_cast<int64_t>(error.least);
  }
  Communicator::world().all_reduce(Tensor::wrap(&least, {}, DType::Int64), ReduceOp::Max);
  require(least == 0, ErrorKind::Memory,
          "the run does not fit in a memory_limit of {} bytes on each worker. The smallest that would do is {}",
          options.memory_limit.value_or(0), least);
  return plan;
}

Arrangement wanted_arrangement(const PlanSource& source, const CachedPlan& cached, const Job& job) {
  const Parallel wanted = job.options.parallel.value_or(Parallel{});
  const int workers = job.topology->workers.size();
  if (!wanted.is_automatic) return {{wanted, workers}, true};
  const Cluster cluster = cluster_of(job, source.precision.amp);
  const size_t memory = cached.options.compile.memory_limit.value_or(cluster.memory);
  const Parallel chosen = choose_strategy(source, cached.feed_types, cached.options, job, cluster, memory);
  return {.strategy = {chosen, workers}, .is_settled = true, .memory_limit = memory};
}

/// Where weights lie follows from the typed graph, and so from feeds. The first run that trains decides it, or the
/// first of all if none can.
void plan_by_strategy(Graph& graph, const PlanSource& source, bool trains, CachedPlan& cached, VariableStore& store) {
  const Topology& topology = *store.job.topology;
  const bool settles = !store.job.is_settled() && (trains || store.scheduled_nodes().empty());
  Arrangement arrangement = settles ? wanted_arrangement(source, cached, store.job) : *topology.arrangement();
  use_shardable_forms(graph, arrangement.strategy);
  reduce_gradients_early(graph);
  Annotation annotation(graph, arrangement, settles);
  annotation.amp = cached.options.compile.amp;
  Parallel& used = cached.parallel.emplace(arrangement.strategy.degrees);
  const int count = annotation.micro_batches;
  used.micro_batches = count > 1 || used.pipeline > 1 ? count : 0;
  if (settles) store.rearrange(arrangement);
  cached.rows = annotation.rows;
  cached.is_provisional = !arrangement.is_settled;

  Graph first;
  const int depth = std::min(partition(graph, first, topology, source.involved, &annotation, cached.forms), count);
  cached.micro_batches = {count, depth, cached.options.estimates ? std::min(depth + 1, count) : count};
  cached.stages_overlap = !annotation.has_barrier;
  Graph step;
  unroll_micro_batches(first, step, cached.micro_batches);
  prefetch_weights(step);
  CompileOptions options = cached.options.compile;
  options.limits_peak = true;
  if (!options.memory_limit) options.memory_limit = arrangement.memory_limit;
  cached.plan = settles && options.memory_limit && store.job.divided() && !is_dry_run()
                    ? plan_within_limit(step, options, store)
                    : bound_plan(step, options, store);
}

}  // namespace

Plan bound_plan(Graph& graph, const CompileOptions& options, VariableStore& store) {
  Plan plan = compile(graph, options);
  if (!is_dry_run()) bind_states(plan, store);
  return plan;
}

std::shared_ptr<CachedPlan> make_plan(const PlanSource& source, const std::vector<FeedType>& feed_types,
                                      const PlanOptions& options, VariableStore& store) {
  const Topology* topology = store.job.topology.get();
  const Distribution& distribution = store.job.options;
  const int64_t replica = topology != nullptr ? topology->workers.replica() : 0;
  const bool trains =
      std::ranges::any_of(source.order, [](const Node& node) { return node.data().op.traits.optimizes; });
  const auto keeps_equal = [&](const NodeData& variable) {
    return trains && !topology->is_per_rank(variable) && !topology->on_servers(variable);
  };
  Replicas replicas{.count = topology != nullptr ? topology->workers.replica_count() : 1,
                    .index = static_cast<int>(replica),
                    .average = distribution.grad_reduce == GradReduce::Mean,
                    .sync_batch_norm = distribution.sync_batch_norm,
                    .average_micro_batches = options.in_phases && distribution.pipeline == Pipeline::OneFOneB,
                    .grad_dtype = distribution.grad_dtype,
                    .batch_share = options.batch_share,
                    .per_rank = [&](const NodeData& variable) { return topology->is_per_rank(variable); },
                    .keeps_equal = keeps_equal,
                    .row_capacities = options.row_capacities};
  // A replica without a batch adds nothing to the step, and the mean of its no rows is NaN.
  Precision precision = source.precision;
  if (options.batch_share == 0) precision.check_nan = false;
  Graph graph;
  graph.will_be_sharded = distribution.parallel.has_value();
  const auto accumulated_rows = [&](StateKey marks) -> Value {
    const auto found = std::ranges::find(source.accumulated, marks);
    if (found == source.accumulated.end()) return {};
    const int64_t slot = std::ssize(feed_types) - (source.accumulated.end() - found);
    const Value ids = feed(graph, slot, feed_types[static_cast<size_t>(slot)].type);
    ids.producer->origin.device = cpu();
    return ids;
  };
  LoweringContext context{
      .graph = graph,
      .training = options.training,
      .default_device = store.default_device(),
      .feeds = feed_types,
      .number_of = [&](const NodeData& node) { return store.random_number(node) + (replica << kReplicaShift); },
      .precision = precision,
      .gpus_name_workers = topology != nullptr && topology->places_workers(),
      .replicas = topology != nullptr && distribution.pipeline != Pipeline::HetPipe ? &replicas : nullptr,
      .remote = store.servers(),
      .accumulated_rows = accumulated_rows};
  // What checks or rounds each node's value needs all of it, and placed nodes have their own layouts.
  std::optional<SliceNarrowing> narrowing;
  if (options.compile.wants("narrow_slices") && !precision.check_nan && precision.numerics == Numerics::Float &&
      (topology == nullptr || !topology->workers.placed())) {
    narrowing.emplace(graph, source.order, source.fetches);
    context.revise = std::bind_front(&SliceNarrowing::revise, &*narrowing);
  }
  auto cached = std::make_shared<CachedPlan>(CachedPlan{feed_types, options});
  try {
    cached->forms = specialise(context, source.order, source.fetches);
  } catch (const PlanEndsHere&) {  // NOLINT(bugprone-empty-catch): its last step learns a type, and stops it
  }
  weigh_before_collectives(graph, replicas);
  if (options.batch_share == 0) drop_assignments_from(graph, options.stand_ins);
  const bool has_dynamic_tables = std::ranges::any_of(source.order, is_dynamic, &Node::data);
  if (store.servers() != nullptr)
    cached->servers = std::make_shared<ServerSteps>(context, cached->forms, store, source.identity);
  if (has_dynamic_tables) cached->tables = TableSteps::rewrite(graph, store);
  apply_precision(context, options.in_phases);
  if (has_dynamic_tables) {
    remove_dead(graph);
    refuse_whole_tables(graph, cached->forms);
  }
  if (topology == nullptr) {
    cached->plan = bound_plan(graph, options.compile, store);
    return cached;
  }

  require(source.precision.numerics == Numerics::Float || topology->workers.own_replica().size() == 1, ErrorKind::Value,
          "flex16 cannot be simulated on a model that is divided among workers");
  if (distribution.parallel) {
    plan_by_strategy(graph, source, trains, *cached, store);
    return cached;
  }
  cached->row_counts = replicas.row_counts;
  settle_phases(graph);
  remove_dead(graph);
  Graph local;
  const int depth = partition(graph, local, *topology, source.involved, nullptr, cached->forms);
  if (options.in_phases) cached->pipeline = plan_phases(local, depth, *cached, store);
  else cached->plan = bound_plan(local, options.compile, store);
  return cached;
}

size_t CachedPlan::bytes() const {
  if (!pipeline) return bytes_held_by(plan);
  size_t bytes = 0;
  for (const CachedPlan& phase : pipeline->phases) bytes += bytes_held_by(phase.plan);
  return bytes;
}

std::shared_ptr<const CachedPlan> idle_plan(size_t fetches) {
  Graph nothing;
  return std::make_shared<CachedPlan>(
      CachedPlan{.plan = compile(nothing, {}), .forms = std::vector<FetchForm>(fetches)});
}

}  // namespace hetu
