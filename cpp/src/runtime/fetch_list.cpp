#include "runtime/fetch_list.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "backend/backlog.h"
#include "core/dry_run.h"
#include "hetu/graph/reading.h"
#include "ops/variable.h"
#include "primitives/distributed/communication.h"
#include "runtime/servers/served_variables.h"
#include "train/update_rules.h"

namespace hetu {
namespace {

// Beyond the first few plans, however large those are, a list keeps what fits in this budget.
constexpr size_t kLeastCachedPlans = 8;
constexpr size_t kPlanBudget = size_t{512} << 20;

// Stands for the address of an empty tensor, so that null can mean "not fed".
char no_elements = 0;

void bind_tensor(const Tensor& tensor, size_t slot, BoundFeeds& bound) {
  bound.types[slot] = {tensor.type(), tensor.device()};
  bound.addresses[slot] = tensor.data() != nullptr ? tensor.data() : &no_elements;
}

}  // namespace

FetchList::FetchList(std::string group, std::vector<Node> fetches, std::vector<Node> order, VariableStore& store,
                     Precision precision, const FetchList* parent)
    : group_(std::move(group)),
      fetches_(std::move(fetches)),
      store_(store),
      precision_(std::move(precision)),
      order_(std::move(order)),
      loaders_(group_, order_, store, parent != nullptr ? &parent->loaders_ : nullptr) {
  const Topology* topology = store.job.topology.get();
  for (const Node& node : order_) {
    const NodeData& data = node.data();
    optimizes_ |= data.op.traits.optimizes;
    assigns_ |= data.op.traits.assigns;
    if (!data.op.traits.fed) continue;
    slot_of_[&data] = slots_.size();
    const ProcessGroup owners = topology != nullptr ? topology->mesh_of(data).ranks() : ProcessGroup{};
    // In a dry run no other worker tells the types of its feeds.
    const bool foreign = !is_dry_run() && !owners.empty() && std::ranges::count(owners, topology->workers.rank()) == 0;
    slots_.push_back({&data, loaders_.source_of(data), foreign});
    fed_.push_back({&data, owners});
  }
  if (topology != nullptr) {
    involved_ = topology->involved_in(order_);
    if (std::ranges::count(involved_, topology->workers.rank()) == 0) idle_plan_ = idle_plan(fetches_.size());
    else if (optimizes_) agreement_ = StepAgreement(store.job, fed_, involved_);
  }
  ragged_.find(order_, fetches_, slot_of_);
  accumulated_.find(order_, store);
}

void FetchList::bind(const std::vector<Feed>& feeds, BoundFeeds& bound, int64_t batches_ahead) {
  bound.types.resize(slots_.size());
  bound.addresses.assign(slots_.size(), nullptr);
  bound.rates.resize(slots_.size());
  bound.matrices.resize(slots_.size());
  for (const Feed& feed : feeds) {
    try {
      bind_feed(feed, bound);
    } catch (const Error& error) {
      throw error.about(feed.placeholder.data().str());
    }
  }
  ragged_.pad(bound.types, bound.addresses, bound.padded);
  for (size_t slot = 0; slot < slots_.size(); ++slot) {
    const NodeData& node = *slots_[slot].node;
    if (slots_[slot].foreign) {
      bind_tensor({}, slot, bound);
    } else if (slots_[slot].batches != nullptr) {
      bind_tensor(slots_[slot].batches->batch(loaders_.point_of(node, batches_ahead), store_.seed()), slot, bound);
    } else if (node.op.traits.optimizes) {
      double& rate = bound.rates[slot];
      rate = settings_of(node).rate.rate_for_run();
      require(std::isfinite(rate), ErrorKind::Value, "{}: its learning rate is {}", node, rate);
      bind_tensor(Tensor::wrap(&rate, {}, DType::Float64), slot, bound);
    } else if (learns_its_type(node)) {
      bound.types[slot] = {kNotLearned};
      bound.addresses[slot] = &no_elements;
    }
    require(bound.addresses[slot] != nullptr, ErrorKind::Value, "{}: the group \"{}\" needs it, but it was not fed",
            node, group_);
  }
}

void FetchList::bind_feed(const Feed& feed, BoundFeeds& bound) const {
  const NodeData& node = feed.placeholder.data();
  require(is_placeholder(node), ErrorKind::Value,
          "it cannot be fed. Only a placeholder can, which is a variable with no value and no initializer");
  const auto found = slot_of_.find(&node);
  if (found == slot_of_.end() || slots_[found->second].foreign) return;
  const size_t slot = found->second;
  if (const auto* tensor = std::get_if<Tensor>(&feed.value)) {
    require(tensor->defined(), ErrorKind::Value, "it was fed an undefined tensor");
    bind_tensor(*tensor, slot, bound);
    return;
  }
  CsrMatrix matrix = std::get<CsrMatrix>(feed.value);
  const int64_t entries = matrix.validate();
  matrix.column_indices = matrix.column_indices.rows(0, entries);
  matrix.values = matrix.values.rows(0, entries);
  const Device device = store_.job.place(node.site.device);
  bound.matrices[slot] = is_dry_run() ? matrix : matrix.to(device);
  bound.types[slot] = {matrix.type(), device};
  bound.addresses[slot] = &bound.matrices[slot];
}

void FetchList::bind_upcoming(std::span<const Feed> upcoming, const std::set<size_t>& wanted, BoundFeeds& bound) {
  bound.types.resize(slots_.size());
  bound.addresses.assign(slots_.size(), nullptr);
  for (const Feed& feed : upcoming) {
    const auto slot = slot_of_.find(&feed.placeholder.data());
    const auto* tensor = std::get_if<Tensor>(&feed.value);
    if (slot != slot_of_.end() && tensor != nullptr && tensor->defined()) bind_tensor(*tensor, slot->second, bound);
  }
  ragged_.pad(bound.types, bound.addresses, bound.padded);
  // Inference has no next batch at the end of an epoch, which is where training is likely to go on.
  if (loaders_.empty() || (!optimizes_ && loaders_.cursor().batching.after(loaders_.cursor().point).samples == 0))
    return;
  bound.held.clear();
  for (size_t slot = 0; slot < slots_.size(); ++slot) {
    if (slots_[slot].batches == nullptr || !wanted.contains(slot)) continue;
    bind_tensor(
        bound.held.emplace_back(slots_[slot].batches->peek(loaders_.point_of(*slots_[slot].node, 1), store_.seed())),
        slot, bound);
  }
}

void FetchList::check_replicas(bool is_one_off) {
  if (optimizes_) store_.replicas.before_training();
  if (optimizes_ || !assigns_ || !store_.job.divided()) return;
  // A list with no feeds that comes again, as one that clips weights does, is part of every replica's step.
  const bool is_new = !std::exchange(has_assigned_, true);
  if (!is_new && slots_.empty()) return;
  const auto watch = is_new && is_one_off ? ReplicaCheck::Watch::AlsoFrozen : ReplicaCheck::Watch::Trainable;
  for (const Node& node : order_) {
    for (const Node& variable : written_by(node)) store_.replicas.before_write({variable.id(), 0}, watch);
  }
}

std::shared_ptr<const CachedPlan> FetchList::plan_run(const std::vector<Feed>& feeds, BoundFeeds& bound,
                                                      const PlanOptions& options) {
  if (idle_plan_) return idle_plan_;
  bind(feeds, bound, 0);
  keep_in_step(std::array{FedSlots{&bound.types, bound.addresses}});
  // Programs evaluate after an epoch, on any worker, and must then find the gradients that all caches held.
  if (optimizes_ && store_.servers() != nullptr && !loaders_.empty() &&
      loaders_.cursor().batching.after(loaders_.cursor().point).samples == 0)
    store_.servers()->link().flush_with_next_push();
  accumulated_.list(bound.held, store_);
  for (const Tensor& rows : bound.held) {
    bound.types.emplace_back();
    bound.addresses.emplace_back();
    bind_tensor(rows, bound.types.size() - 1, bound);
  }
  const std::optional<double> share = loaders_.batch_share(0);
  if (!optimizes_ && !feeds.empty()) loaders_.cut_feeds(order_, slot_of_, bound.types);
  try {
    if (!share || !optimizes_ || options.batch_share) return agreed_plan(bound, options);
    PlanOptions weighted = options;
    weighted.batch_share = share;
    return agreed_plan(bound, weighted);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::Shape && error.kind() != ErrorKind::Index) throw;
    throw loaders_.with_remedy(error);
  }
}

std::vector<MicroBatch> FetchList::plan_micro_batches(const std::vector<std::vector<Feed>>& feeds,
                                                      PlanOptions options) {
  require(optimizes_, ErrorKind::Value, "the group \"{}\" has no optimizer, so it cannot be run as a pipeline", group_);
  for (const Slot& slot : slots_) {
    require(!learns_its_type(*slot.node), ErrorKind::Value,
            "{}: it learns its shape as it runs, so no schedule can run it", *slot.node);
  }
  std::vector<MicroBatch> batches(feeds.size());
  std::vector<FedSlots> types;
  for (MicroBatch& batch : batches) {
    bind(feeds[types.size()], batch.feeds, std::ssize(types));
    for (size_t slot = 0; slot < slots_.size(); ++slot) {
      if (slots_[slot].foreign || slots_[slot].batches == nullptr || !slots_[slot].batches->reuses_memory()) continue;
      const TensorType& type = batch.feeds.types[slot].type;
      batch.batches.push_back(Tensor::wrap(batch.feeds.addresses[slot], type.shape, type.dtype).copy_to(cpu()));
      bind_tensor(batch.batches.back(), slot, batch.feeds);
    }
    types.push_back({&batch.feeds.types, batch.feeds.addresses});
  }
  keep_in_step(types);
  options.in_phases = true;
  for (size_t ahead = 0; ahead < batches.size(); ++ahead) {
    options.batch_share = loaders_.batch_share(static_cast<int64_t>(ahead));
    batches[ahead].plan = agreed_plan(batches[ahead].feeds, options);
  }
  return batches;
}

// A divided model's sends never wait, so this is what keeps a fast stage from running ever further ahead.
void FetchList::keep_in_step(std::span<const FedSlots> micro_batches) const {
  if (involved_.size() < 2 || is_dry_run()) return;
  fed_.empty() ? await_backlog() : share_feed_types(involved_, fed_, micro_batches);
}

// Replicas gather one another's row-sparse gradients, which must have one size.
std::shared_ptr<const CachedPlan> FetchList::agreed_plan(const BoundFeeds& bound, const PlanOptions& options) {
  std::shared_ptr<const CachedPlan> plan = plan_for(bound, options);
  if (plan->row_counts.empty() || is_dry_run()) return plan;
  PlanOptions padded = options;
  padded.row_capacities = plan->row_counts;
  const Workers& workers = store_.job.topology->workers;
  Communicator::group(workers.peers(workers.rank()))
      .all_reduce(Tensor::wrap(padded.row_capacities.data(), {std::ssize(plan->row_counts)}, DType::Int64),
                  ReduceOp::Max);
  return padded.row_capacities == plan->row_counts ? plan : plan_for(bound, padded);
}

std::shared_ptr<const CachedPlan> FetchList::plan_for(const BoundFeeds& bound, const PlanOptions& options) {
  const std::scoped_lock lock(mutex_);
  // What is yet to be learned is guessed to be as it was last time.
  const auto serves = [](const FeedType& planned, const FeedType& fed) {
    return planned == fed || fed.type == kNotLearned;
  };
  const auto fits = [&](const std::shared_ptr<const CachedPlan>& cached) {
    if (cached->is_provisional && store_.job.is_settled()) return false;
    return cached->options == options && std::ranges::equal(cached->feed_types, bound.types, serves);
  };
  return plans_.find_or_add(fits, [&] {
    drop_plans_over_budget();
    const PlanSource source{order_, fetches_, involved_, precision_, this, accumulated_.keys()};
    const std::shared_ptr<CachedPlan> cached = make_plan(source, bound.types, options, store_);
    plan_bytes_ += cached->bytes();
    cached->replan = [this, self = cached.get()](const LearnedType& learned) { return replan(*self, learned); };
    return cached;
  });
}

void FetchList::drop_provisional_plans() {
  const std::scoped_lock lock(mutex_);
  std::erase_if(plans_.items, [](const std::shared_ptr<const CachedPlan>& cached) { return cached->is_provisional; });
}

void FetchList::drop_plans_over_budget() {
  if (plan_bytes_ <= kPlanBudget) return;
  // What a plan had to itself may be shared by now.
  plan_bytes_ = 0;
  size_t count = 0;
  const auto exceeds = [&](const std::shared_ptr<const CachedPlan>& cached) {
    const size_t bytes = plan_bytes_ + cached->bytes();
    if (++count >= kLeastCachedPlans && bytes > kPlanBudget) return true;
    plan_bytes_ = bytes;
    return false;
  };
  plans_.items.erase(std::ranges::find_if(plans_.items, exceeds), plans_.items.end());
}

std::optional<TensorType> FetchList::fed_type(const NodeData& node) {
  const std::scoped_lock lock(mutex_);
  const auto slot = slot_of_.find(&node);
  if (slot == slot_of_.end() || plans_.items.empty()) return std::nullopt;
  return plans_.items.front()->feed_types[slot->second].type;
}

std::shared_ptr<const CachedPlan> FetchList::replan(const CachedPlan& stopped, const LearnedType& learned) {
  BoundFeeds bound{stopped.feed_types};
  const auto known = static_cast<size_t>(learned.slot);
  bound.types[known].type = learned.type;
  for (size_t slot = known + 1; slot < slots_.size(); ++slot) {
    if (learns_its_type(*slots_[slot].node)) bound.types[slot].type = kNotLearned;
  }
  return plan_for(bound, stopped.options);
}

}  // namespace hetu
