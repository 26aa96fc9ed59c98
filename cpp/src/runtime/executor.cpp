#include "hetu/runtime/executor.h"

#include <algorithm>
#include <cstdio>
#include <utility>

#include "hetu/core/settings.h"
#include "runtime/job/cluster.h"
#include "runtime/job/pipeline.h"
#include "runtime/job/streams.h"
#include "runtime/plan_explanation.h"
#include "runtime/recorder.h"
#include "runtime/run_context.h"
#include "runtime/servers/server_steps.h"

namespace hetu {
namespace {

constexpr size_t kMaxOneOffLists = 32;

using Access = StateLock::Access;

std::vector<Node> roots_of(const Executor::Groups& groups) {
  std::vector<Node> roots;
  for (const auto& [name, nodes] : groups) roots.insert(roots.end(), nodes.begin(), nodes.end());
  return roots;
}

void give_notice(FetchList& list, const std::function<void(const std::string&)>& notify) {
  const std::string notice = std::exchange(list.loaders().cursor().notice, "");
  if (notice.empty()) return;
  if (notify) notify(notice);
  else std::fprintf(stderr, "hetu: %s\n", notice.c_str());
}

}  // namespace

class Executor::Engine {
 public:
  /// `order` holds all groups at once, so that numbers follow creation order whatever the groups are called.
  Engine(State given, const Groups& groups, const std::vector<Node>& order, const ExecutorOptions& options)
      : state(std::move(given)),
        store(state.store()),
        compile_options_{.optimize = options.optimize,
                         .disabled_passes = pass_set(options.disabled_passes),
                         .tf32 = options.tf32,
                         .memory_limit = options.memory_limit,
                         .amp = options.precision.amp},
        precision_(options.precision) {
    precision_.validate();
    const StateLock::Hold hold(store.lock, Access::Read);
    store.adopt(order, true);
    store.keep(order, precision_);
    store.note_uses(roots_of(groups));
    for (const auto& [name, nodes] : groups)
      groups_[name] = std::make_shared<FetchList>(name, nodes, groups.size() == 1 ? order : topological_order(nodes),
                                                  store, precision_);
    for (const auto& [name, list] : groups_) give_notice(*list, options.notify);
  }

  const std::shared_ptr<FetchList>& group(std::string_view name) const {
    const auto found = groups_.find(name);
    if (found != groups_.end()) return found->second;
    const std::string names =
        comma_separated(groups_, [](const auto& group) { return message("\"{}\"", group.first); });
    fail(ErrorKind::Value, "the executor has no group \"{}\". Its groups are {}", name, names);
  }

  /// Calls `use(list, context, plan options)` with the state locked.
  template <class Use>
  auto with_list(std::string_view name, const RunOptions& options, const Use& use) {
    const std::shared_ptr<FetchList> list = options.fetches.empty() ? group(name) : one_off(name, options.fetches);
    PlanOptions wanted{options.training.value_or(list->optimizes()), compile_options_};
    wanted.compile.results_on_host = options.results_on_host;
    wanted.compile.threads = num_threads();
    const StateLock::Hold hold(
        store.lock, wanted.training || list->writes_state() || options.consumes_batch ? Access::Write : Access::Read);
    if (is_provisional_ && store.job.is_settled()) drop_provisional_plans();
    const Lease lease(*this);
    return use(*list, lease.context.front(), wanted);
  }

  /// Binds the feeds and finds the plan, then calls `use(list, context, plan)` likewise.
  template <class Use>
  auto with_plan(std::string_view name, const std::vector<Feed>& feeds, const RunOptions& options, const Use& use) {
    return with_list(name, options, [&](FetchList& list, RunContext& context, PlanOptions& wanted) {
      StreamAgreement* streams = options.consumes_batch ? streams_of(list) : nullptr;
      const std::optional<std::vector<Feed>> completed = streams != nullptr ? streams->completed(feeds) : std::nullopt;
      if (streams != nullptr) streams->apply(wanted);
      auto outcome = use(list, context, *list.plan_run(completed ? *completed : feeds, context.feeds, wanted));
      if (streams != nullptr) streams->note_run();
      return outcome;
    });
  }

  /// Null unless there are replicas that `list` trains.
  StreamAgreement* streams_of(const FetchList& list) {
    const Topology* topology = store.job.topology.get();
    if (topology == nullptr || topology->workers.replica_count() == 1 || !list.optimizes()) return nullptr;
    const std::scoped_lock lock(mutex_);
    return &streams_.try_emplace(list.group(), store.job).first->second;
  }

  /// Moves the position on by one batch, once a run has committed.
  void consume(FetchList& list, const RunOptions& options) {
    list.loaders().consume();
    if (!options.consumes_batch) return;
    DataCursor& cursor = group(list.group())->loaders().cursor();
    store.cursors.count_feeds(cursor);
    if (!list.has_loaders() || &list.loaders().cursor() != &cursor) cursor.advance();
    if (!options.bookmark.empty()) cursor.bookmark = options.bookmark;
  }

  std::optional<TensorType> fed_type(const NodeData& node) {
    const std::scoped_lock lock(mutex_);
    std::optional<TensorType> type;
    for (const auto& [name, list] : groups_) type = type ? type : list->fed_type(node);
    for (const auto& list : one_offs_.items) type = type ? type : list->fed_type(node);
    return type;
  }

  State state;
  VariableStore& store;

 private:
  /// Takes an idle context for one run. Splicing lists allocates nothing.
  struct Lease {
    explicit Lease(Engine& engine) : engine(engine) {
      const std::scoped_lock lock(engine.mutex_);
      if (engine.idle_contexts_.empty()) engine.idle_contexts_.emplace_back();
      context.splice(context.begin(), engine.idle_contexts_, engine.idle_contexts_.begin());
    }
    Lease(const Lease&) = delete;
    Lease& operator=(const Lease&) = delete;

    ~Lease() {
      context.front().feeds.matrices.clear();
      const std::scoped_lock lock(engine.mutex_);
      engine.idle_contexts_.splice(engine.idle_contexts_.begin(), context);
    }

    Engine& engine;
    mutable std::list<RunContext> context;
  };

  void drop_provisional_plans() {
    const std::scoped_lock lock(mutex_);
    for (const auto& [name, list] : groups_) list->drop_provisional_plans();
    for (const auto& list : one_offs_.items) list->drop_provisional_plans();
    is_provisional_ = false;
  }

  std::shared_ptr<FetchList> one_off(std::string_view name, const std::vector<Node>& fetches) {
    const std::string& known_name = group(name)->group();
    const StateLock::Hold hold(store.lock, Access::Read);
    for (const Node& node : fetches) {
      require(!node.data().op.traits.optimizes || store.keeps(node), ErrorKind::Value,
              "{} is in none of the executor's groups, so no checkpoint would hold its state. Put it in one",
              node.data());
    }
    // Freed after the lock: a node may own a callback that waits for another language's lock to be dropped.
    std::shared_ptr<FetchList> evicted;
    const std::scoped_lock lock(mutex_);
    const auto same = [&](const std::shared_ptr<FetchList>& list) {
      return list->group() == name && list->fetches() == fetches;
    };
    const auto make = [&] {
      const auto adopted = std::make_shared<Adoption>(store, topological_order(fetches));
      auto list =
          std::make_unique<FetchList>(known_name, fetches, adopted->nodes(), store, precision_, group(name).get());
      give_notice(*list, nullptr);
      return std::shared_ptr<FetchList>(list.release(), [adopted](const FetchList* done) { delete done; });
    };
    return one_offs_.find_or_add(same, make, &evicted);
  }

  CompileOptions compile_options_;
  Precision precision_;
  std::atomic<bool> is_provisional_ = !store.job.is_settled();
  std::map<std::string, std::shared_ptr<FetchList>, std::less<>> groups_;
  std::mutex mutex_;
  RecentlyUsed<std::shared_ptr<FetchList>> one_offs_{kMaxOneOffLists};
  std::list<RunContext> idle_contexts_;
  std::map<std::string, StreamAgreement> streams_;  // by group
};

Executor::Executor(const Groups& groups, const ExecutorOptions& options)
    : Executor(
          options.share_state_with != nullptr ? options.share_state_with->state() : State(roots_of(groups), options),
          groups, options) {}
Executor::Executor(const State& state, const Groups& groups, const ExecutorOptions& options)
    : engine_(std::make_unique<Engine>(state, groups, topological_order(roots_of(groups)), options)) {}
Executor::Executor(Executor&&) noexcept = default;
Executor& Executor::operator=(Executor&&) noexcept = default;
Executor::~Executor() = default;

std::vector<Result> Executor::run(std::string_view group, const std::vector<Feed>& feeds, const RunOptions& options) {
  return engine_->with_plan(group, feeds, options, [&](FetchList& list, RunContext& context, const CachedPlan& plan) {
    list.check_replicas(!options.fetches.empty());
    const StepAgreement::Scope agreement = list.agree_on_step(context.feeds.rates);
    if (plan.servers) plan.servers->look_ahead(list, options.upcoming);
    std::vector<Result> results;
    try {
      results = context.replay(plan, engine_->store.derived, options.poll, options.destinations, &list.loaders());
    } catch (const Error& error) {
      if (!list.has_loaders()) throw;
      throw list.loaders().blame(error);
    }
    engine_->consume(list, options);
    return results;
  });
}

bool Executor::any_replica_has_batch(std::string_view group, const std::vector<Feed>& feeds,
                                     const std::vector<Node>& ran_out, const std::vector<Node>& fetches) {
  return engine_->with_list(group, {.fetches = fetches}, [&](const FetchList& list, RunContext&, const PlanOptions&) {
    StreamAgreement* streams = engine_->streams_of(list);
    return streams != nullptr ? streams->agree(list.fetches(), feeds, ran_out) : ran_out.empty();
  });
}

std::vector<Result> Executor::evaluate(const std::vector<Node>& nodes, const std::vector<Feed>& feeds,
                                       std::string_view group) {
  if (nodes.empty()) return {};
  for (const Node& node : nodes) {
    require(!node.data().op.traits.optimizes, ErrorKind::Value, "{} has no value to evaluate. To train, use run",
            node.data());
  }
  return engine_->with_list(group, {.training = false, .results_on_host = true, .fetches = nodes},
                            [&](FetchList& list, RunContext& context, PlanOptions wanted) {
    wanted.compile.writes_state = false;
    return context.replay(*list.plan_run(feeds, context.feeds, wanted), engine_->store.derived, nullptr);
  });
}

std::vector<std::vector<Result>> Executor::run_pipeline(std::string_view group,
                                                        const std::vector<std::vector<Feed>>& feeds,
                                                        const RunOptions& options) {
  const std::optional<Pipeline> schedule = engine_->store.job.options.pipeline;
  require(schedule.has_value(), ErrorKind::Value, "micro-batches need an executor that was given a pipeline schedule");
  require(!feeds.empty(), ErrorKind::Value, "a pipeline needs at least one micro-batch");
  return engine_->with_list(group, options, [&](FetchList& list, RunContext& context, const PlanOptions& wanted) {
    list.check_replicas(false);
    std::vector<MicroBatch> batches = list.plan_micro_batches(feeds, wanted);
    const StepAgreement::Scope agreement = list.agree_on_step(batches.front().feeds.rates);
    for (MicroBatch& batch : std::span(batches).subspan(1))
      std::ranges::copy(batches.front().feeds.rates, batch.feeds.rates.begin());
    auto results = run_schedule(schedule.value_or(Pipeline::GPipe), batches, context, engine_->store, options.poll);
    for (size_t batch = 0; batch < batches.size(); ++batch) engine_->consume(list, options);
    return results;
  });
}

Explanation Executor::explain(std::string_view group, const std::vector<Feed>& feeds, const RunOptions& options) {
  return engine_->with_plan(group, feeds, options, [&](FetchList&, RunContext&, const CachedPlan& cached) {
    Explanation explanation = explanation_of(cached.plan);
    explanation.parallel = cached.parallel;
    if (cached.parallel)
      explanation.seconds = estimate_seconds(cached, cluster_of(store().job, cached.options.compile.amp));
    return explanation;
  });
}

std::optional<int64_t> Executor::batch_num(std::string_view group) const {
  FetchList& list = *engine_->group(group);
  return list.has_loaders() ? std::optional(list.loaders().cursor().batching.batch_num()) : std::nullopt;
}

const State& Executor::state() const { return engine_->state; }

DataPosition Executor::position(std::string_view group) const {
  const StateLock::Hold hold(engine_->store.lock, Access::Read);
  DataCursor& cursor = engine_->group(group)->loaders().cursor();
  engine_->store.cursors.count_feeds(cursor);
  return {cursor.batches, cursor.bookmark, cursor.loads};
}

std::vector<int64_t> Executor::skip_batch(std::string_view group) {
  const StateLock::Hold hold(engine_->store.lock, Access::Write);
  LoaderFeeds& loaders = engine_->group(group)->loaders();
  require(!loaders.empty() || loaders.cursor().counts_feeds, ErrorKind::Value,
          "the group \"{}\" has no loader or iterable, so it has no batch to skip", group);
  std::vector<int64_t> rows = loaders.next_rows();
  loaders.cursor().advance();
  return rows;
}

std::optional<TensorType> Executor::fed_type(const Node& node) const { return engine_->fed_type(node.data()); }

}  // namespace hetu
