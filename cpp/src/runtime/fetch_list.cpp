#include "runtime/fetch_list.h"

#include <algorithm>
#include <cmath>

#include "compile/precision.h"
#include "ops/communication.h"
#include "ops/variable.h"
#include "runtime/server_steps.h"
#include "train/update_rules.h"

namespace hetu {
namespace {

// Stands for the address of an empty tensor, so that null can mean "not fed".
char no_elements = 0;

void bind_tensor(const Tensor& tensor, size_t slot, BoundFeeds& bound) {
  bound.types[slot] = {tensor.type(), tensor.device()};
  bound.addresses[slot] = tensor.data() != nullptr ? tensor.data() : &no_elements;
}

void bind_states(Plan& plan, VariableStore& store) {  // NOLINT(misc-no-recursion): as deep as loops nest
  for (Region& region : plan.regions) {
    if (region.storage == Storage::State) region.tensor = store.tensor(region.key, region.type);
  }
  for (const Step& step : plan.steps) {
    if (step.body) bind_states(*step.body, store);
  }
}

}  // namespace

FetchList::FetchList(std::string group, std::vector<Node> fetches, std::vector<Node> order, VariableStore& store,
                     Precision precision)
    : group_(std::move(group)),
      fetches_(std::move(fetches)),
      store_(store),
      precision_(std::move(precision)),
      order_(std::move(order)) {
  for (const Node& node : order_) {
    const NodeData& data = node.data();
    optimizes_ |= data.op.traits.optimizes;
    assigns_ |= data.op.traits.assigns;
    if (!data.op.traits.fed) continue;
    const auto* loaders = dynamic_cast<const Loaders*>(data.payload.get());
    std::unique_ptr<BatchSource> batches = loaders != nullptr ? open_loader(data, *loaders) : nullptr;
    slot_of_[&data] = slots_.size();
    slots_.push_back({&data, std::move(batches)});
  }
  ragged_.find(order_, fetches_, slot_of_);
  if (has_loaders()) batches_consumed_ = &store.batches_consumed(group_);
}

std::unique_ptr<BatchSource> FetchList::open_loader(const NodeData& node, const Loaders& loaders) {
  const auto loader =
      std::ranges::find(loaders.list, group_, [](const Dataloader& item) { return item.options().name; });
  require(loader != loaders.list.end(), ErrorKind::Value,
          "{}: it has no loader named \"{}\", like the group that uses it", node, group_);
  for (const Slot& slot : slots_) {
    if (!slot.batches) continue;
    const Dataloader& other = slot.batches->loader();
    require(other.batch_num() == loader->batch_num(), ErrorKind::Value,
            "{}: its loader \"{}\" has {} batches, but that of {} has {}. The loaders of a group must agree", node,
            group_, loader->batch_num(), *slot.node, other.batch_num());
    require(other.options().shuffle == loader->options().shuffle || other.rows() != loader->rows(), ErrorKind::Value,
            "{}: its loader \"{}\" and that of {} must both shuffle or neither, or their rows would no longer match",
            node, group_, *slot.node);
  }
  batch_num_ = loader->batch_num();
  return std::make_unique<BatchSource>(*loader);
}

void FetchList::bind(const std::vector<Feed>& feeds, BoundFeeds& bound) {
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
    if (slots_[slot].batches) {
      bind_tensor(slots_[slot].batches->batch(*batches_consumed_ + node.attributes.integer("ahead"), store_.seed()),
                  slot, bound);
    } else if (node.op.traits.optimizes) {
      double& rate = bound.rates[slot];
      rate = static_cast<const OptimizerSettings&>(*node.payload).schedule()->get();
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
  if (found == slot_of_.end()) return;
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
  bound.matrices[slot] = matrix.to(node.site.device.value_or(store_.default_device()));
  bound.types[slot] = {matrix.type(), bound.matrices[slot].values.device()};
  bound.addresses[slot] = &bound.matrices[slot];
}

/// A loader's next batch. Inference has none at the end of an epoch, which is where training is likely to go on.
Tensor FetchList::upcoming_feed(size_t slot) const {
  const Slot& fed = slots_[slot];
  if (!fed.batches || (!optimizes_ && (*batches_consumed_ + 1) % *batch_num_ == 0)) return {};
  return fed.batches->peek(*batches_consumed_ + fed.node->attributes.integer("ahead") + 1, store_.seed());
}

void FetchList::consume_batches() {
  if (!has_loaders()) return;
  for (const Slot& slot : slots_) {
    if (slot.batches) slot.batches->note_consumed(*batches_consumed_);
  }
  ++*batches_consumed_;
}

std::shared_ptr<const CachedPlan> FetchList::plan_for(const BoundFeeds& bound, bool training,
                                                      const CompileOptions& options) {
  const std::scoped_lock lock(mutex_);
  // What is yet to be learned is guessed to be as it was last time.
  const auto serves = [](const FeedType& planned, const FeedType& fed) {
    return planned == fed || fed.type == kNotLearned;
  };
  const auto fits = [&](const std::shared_ptr<const CachedPlan>& cached) {
    return cached->training == training && cached->options == options &&
           std::ranges::equal(cached->feed_types, bound.types, serves);
  };
  return plans_.find_or_add(fits, [&] { return make_plan(bound, training, options); });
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
  return plan_for(bound, stopped.training, stopped.options);
}

std::shared_ptr<const CachedPlan> FetchList::make_plan(const BoundFeeds& bound, bool training,
                                                       const CompileOptions& options) {
  Graph graph;
  LoweringContext context{.graph = graph,
                          .training = training,
                          .default_device = store_.default_device(),
                          .feeds = bound.types,
                          .number_of = [this](const NodeData& node) { return store_.random_number(node); },
                          .precision = precision_,
                          .remote = store_.servers()};
  auto cached = std::make_shared<CachedPlan>(CachedPlan{bound.types, training, options});
  cached->replan = [this, self = cached.get()](const LearnedType& learned) { return replan(*self, learned); };
  try {
    cached->forms = specialise(context, order_, fetches_);
  } catch (const PlanEndsHere&) {  // NOLINT(bugprone-empty-catch): its last step learns a type, and stops it
  }
  if (ServedVariables* served = store_.servers()) {
    const ServerSteps::Reader reader{this, [this](size_t slot) { return upcoming_feed(slot); }};
    cached->servers = std::make_shared<ServerSteps>(context, cached->forms, *served, reader);
  }
  apply_precision(context);
  cached->plan = compile(graph, options);
  bind_states(cached->plan, store_);
  return cached;
}

}  // namespace hetu
