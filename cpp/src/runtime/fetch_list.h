#pragma once

#include "core/recently_used.h"
#include "hetu/runtime/executor.h"
#include "runtime/cached_plan.h"
#include "runtime/job/feed_types.h"
#include "runtime/job/step_agreement.h"
#include "runtime/loader_feeds.h"
#include "runtime/ragged_feeds.h"
#include "runtime/tables/accumulated_rows.h"

namespace hetu {

/// The values of a run's fed nodes, by slot. It is reused from run to run.
struct BoundFeeds {
  std::vector<FeedType> types;
  std::vector<void*> addresses;
  std::vector<double> rates;
  std::vector<CsrMatrix> matrices;
  PaddedFeeds padded;
  std::vector<Tensor> held;  ///< Feeds that nothing else keeps alive.
};

struct MicroBatch {
  BoundFeeds feeds;
  std::vector<Tensor> batches;  ///< Copies of those that their loaders would overwrite.
  std::shared_ptr<const CachedPlan> plan;
};

/// Plans are dropped by the memory that they take. This only keeps the search for one short.
inline constexpr size_t kMaxCachedPlans = 1024;

/// The nodes that a run evaluates, what they need to be fed, and their plans.
class FetchList {
 public:
  /// `order` is the topological order of `fetches`, which the store has adopted. Nodes that replace a group's for one
  /// run have that group's list as `parent`.
  FetchList(std::string group, std::vector<Node> fetches, std::vector<Node> order, VariableStore& store,
            Precision precision, const FetchList* parent = nullptr);

  const std::string& group() const { return group_; }
  const std::vector<Node>& fetches() const { return fetches_; }
  bool optimizes() const { return optimizes_; }
  bool has_loaders() const { return !loaders_.empty(); }
  LoaderFeeds& loaders() { return loaders_; }

  /// Whether even a run in inference mode does.
  bool writes_state() const {
    return optimizes_ || assigns_ || has_loaders() || precision_.numerics != Numerics::Float;
  }

  /// Checks and binds the feeds, the next batches and the learning rates, and finds their plan. Changes no state.
  std::shared_ptr<const CachedPlan> plan_run(const std::vector<Feed>& feeds, BoundFeeds& bound,
                                             const PlanOptions& options);
  std::vector<MicroBatch> plan_micro_batches(const std::vector<std::vector<Feed>>& feeds, PlanOptions options);

  /// Binds what is known of the next run's feeds: `upcoming`, and the loaders' batches for the `wanted` slots. The
  /// other addresses are null.
  void bind_upcoming(std::span<const Feed> upcoming, const std::set<size_t>& wanted, BoundFeeds& bound);

  /// Call it before a run, so that what is assigned outside training steps does not leave the replicas apart.
  void check_replicas(bool is_one_off);

  /// Call it just before a run, with the rates that have been bound, and keep the result until the run is over.
  StepAgreement::Scope agree_on_step(std::span<double> rates) const {
    return agreement_.begin(rates, loaders_.cursor());
  }

  /// They hold on to the weights as those lay before.
  void drop_provisional_plans();

  /// What the most recently used plan takes for a fed node.
  std::optional<TensorType> fed_type(const NodeData& node);

 private:
  struct Slot {
    const NodeData* node;
    BatchSource* batches;
    bool foreign = false;  ///< Only other workers are fed it.
  };

  std::shared_ptr<const CachedPlan> replan(const CachedPlan& stopped, const LearnedType& learned);
  void bind_feed(const Feed& feed, BoundFeeds& bound) const;
  void bind(const std::vector<Feed>& feeds, BoundFeeds& bound, int64_t batches_ahead);
  void keep_in_step(std::span<const FedSlots> micro_batches) const;
  std::shared_ptr<const CachedPlan> agreed_plan(const BoundFeeds& bound, const PlanOptions& options);
  void drop_plans_over_budget();
  std::shared_ptr<const CachedPlan> plan_for(const BoundFeeds& bound, const PlanOptions& options);

  std::string group_;
  std::vector<Node> fetches_;
  VariableStore& store_;
  Precision precision_;
  std::vector<Node> order_;
  LoaderFeeds loaders_;
  std::vector<Slot> slots_;
  std::unordered_map<const NodeData*, size_t> slot_of_;
  RaggedFeeds ragged_;
  AccumulatedRows accumulated_;
  ProcessGroup involved_;
  std::vector<FedNode> fed_;                     // by slot
  std::shared_ptr<const CachedPlan> idle_plan_;  // if this worker is not involved
  StepAgreement agreement_;
  bool optimizes_ = false;
  bool assigns_ = false;
  bool has_assigned_ = false;

  std::mutex mutex_;
  size_t plan_bytes_ = 0;  // of each plan as it was when last counted
  RecentlyUsed<std::shared_ptr<const CachedPlan>> plans_{kMaxCachedPlans};
};

}  // namespace hetu
