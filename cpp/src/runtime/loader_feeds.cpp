#include "runtime/loader_feeds.h"

#include <algorithm>
#include <set>

#include "core/parallel.h"
#include "ops/variable.h"

namespace hetu {
namespace {

// A memory map may be far too large to read when an executor is made.
constexpr size_t kMostMappedBytesCompared = size_t{1} << 26;
constexpr size_t kMostRowsListed = 32;

/// What replicas compare, to see whether they have the same loaders.
uint64_t loaders_digest(const std::vector<Dataloader>& loaders, const Batching& batching) {
  std::vector<int64_t> words{batching.drops_last ? 1 : 0, batching.shuffles ? 1 : 0};
  for (const Dataloader& loader : loaders) {
    const size_t most_bytes = loader.options().convert_lazily ? kMostMappedBytesCompared : SIZE_MAX;
    words.insert(words.end(), {loader.batch_size(), static_cast<int64_t>(data_digest(loader.data(), most_bytes))});
  }
  return data_digest(Tensor::from(words, {std::ssize(words)}), SIZE_MAX);
}

std::string describe_rows(std::vector<int64_t> rows) {
  std::ranges::sort(rows);
  if (rows.size() == 1) return message("row {}", rows.front());
  if (rows.back() - rows.front() + 1 == std::ssize(rows)) return message("rows {} to {}", rows.front(), rows.back());
  const size_t more = rows.size() - std::min(rows.size(), kMostRowsListed);
  rows.resize(rows.size() - more);
  const std::string listed = comma_separated(rows, [](int64_t row) { return std::to_string(row); });
  return more > 0 ? message("rows {} and {} more", listed, more) : message("rows {}", listed);
}

}  // namespace

LoaderFeeds::LoaderFeeds(const std::string& group, const std::vector<Node>& order, VariableStore& store,
                         const LoaderFeeds* parent)
    : store_(store) {
  bool trains = false;
  for (const Node& node : order) {
    trains |= node.data().op.traits.optimizes;
    const auto* loaders = dynamic_cast<const Loaders*>(node.data().payload.get());
    if (loaders == nullptr) continue;
    const auto named =
        std::ranges::find(loaders->list, group, [](const Dataloader& item) { return item.options().name; });
    require(named != loaders->list.end(), ErrorKind::Value,
            "{}: it has no loader named \"{}\", like the group that uses it", node.data(), group);
    // NOLINTNEXTLINE(bugprone-invalid-enum-default-initialization): a Device has its own default
    sources_.push_back({&node.data(), *named});
  }
  const auto moves_with_parent = [&](const Source& source) {
    const DataCursor& shared = parent->cursor();
    const auto is_it = [&](const Dataloader& each) {
      return each.data().data() == source.loader.data().data() && each.rows() == source.loader.rows() &&
             each.batch_size() == source.loader.batch_size();
    };
    return !parent->empty() && source.loader.options().shuffle == shared.batching.shuffles &&
           (shared.batching.fits(source.loader) || std::ranges::any_of(shared.loaders, is_it));
  };
  if (parent != nullptr && std::ranges::all_of(sources_, moves_with_parent)) cursor_ = parent->cursor_;
  else cursor_ = store.cursors.open(new_cursor(group, trains, order, parent == nullptr));
  // One replica may look at its loss alone, and must not get ahead of the others by that.
  if (!trains && cursor_->trains && cursor_->batching.replicas > 1) peek_ = Peek{};
  for (Source& source : sources_) source.batches = std::make_unique<BatchSource>(source.loader, cursor_->batching);
}

DataCursor LoaderFeeds::new_cursor(const std::string& group, bool trains, const std::vector<Node>& order,
                                   bool together) const {
  DataCursor cursor{.group = group, .trains = trains};
  if (empty()) return cursor;
  for (const Source& source : sources_) cursor.loaders.push_back(source.loader);
  const std::optional<Batching> dropping = Batching::of(cursor.loaders, true);
  const std::optional<Batching> keeping = Batching::of(cursor.loaders, false);
  const std::optional<Batching> preferred = trains || !keeping ? dropping : keeping;
  require_agreement(cursor, preferred);
  cursor.batching = preferred.value_or(Batching{});

  const Job& job = store_.job;
  const bool compares = job.options.comm_mode && trains && together;
  const bool dealt =
      job.topology && job.topology->workers.replica_count() > 1 &&
      (compares ? job.replicas_agree(loaders_digest(cursor.loaders, cursor.batching)) : job.topology->workers.placed());
  const auto deal = [&](Batching batching) {
    batching.replica = dealt ? job.topology->workers.replica() : 0;
    batching.replicas = dealt ? job.topology->workers.replica_count() : 1;
    batching.avoids_empty_parts = dealt && !trains;
    return batching;
  };
  cursor.batching = deal(cursor.batching);
  if (compares && !dealt && job.divided() && job.topology->workers.replica_count() > 1) {
    int64_t count = cursor.batching.batch_num();
    Communicator::world().all_reduce(Tensor::wrap(&count, {1}, DType::Int64), ReduceOp::Max);
    cursor.batching.longest_epoch = count;
  }
  const auto decides = [](const Dataloader& loader) { return loader.options().drop_last.has_value(); };
  if (trains || !dropping || std::ranges::any_of(cursor.loaders, decides)) return cursor;

  const std::string reason =
      keeping ? reason_to_drop(cursor.batching, order) : "its loaders would differ in their counts of batches";
  if (reason.empty()) return cursor;
  const Batching& batching = cursor.batching = deal(*dropping);
  for (const Dataloader& loader : cursor.loaders) {
    const int64_t left =
        loader.rows() - batching.batch_num() * batching.global_size() * batching.rows_per_sample(loader);
    if (left == 0 || (!cursor.notice.empty() && &loader != &cursor.shortest())) continue;
    cursor.notice = message(
        "the group \"{}\" leaves out {} of its {} rows in each epoch, since {}. Choose a batch "
        "size that divides the rows, or give drop_last",
        group, left, loader.rows(), reason);
  }
  return cursor;
}

void LoaderFeeds::require_agreement(const DataCursor& cursor, const std::optional<Batching>& batching) const {
  const auto describe = [](const Source& source) {
    return message("{} has {} rows in batches of {}", *source.node, source.loader.rows(), source.loader.batch_size());
  };
  require(batching.has_value(), ErrorKind::Value,
          "the loaders of the group \"{}\" must agree on their count of batches, but {}", cursor.group,
          comma_separated(sources_, describe));
  for (const Source& source : sources_) {
    require(source.loader.options().shuffle == sources_.front().loader.options().shuffle, ErrorKind::Value,
            "{}: its loader \"{}\" and that of {} must both shuffle or neither, or their rows would no longer match",
            *source.node, cursor.group, *sources_.front().node);
    require(!source.loader.options().shuffle || batching.value_or(Batching{}).fits(source.loader), ErrorKind::Value,
            "the loaders of the group \"{}\" cannot shuffle alike: {}. Their rows must be in the proportion of their "
            "batch sizes",
            cursor.group, comma_separated(sources_, describe));
  }
}

BatchTypes LoaderFeeds::batch_types(const Batching& batching, int64_t samples) const {
  BatchTypes types;
  for (const Source& source : sources_) {
    TensorType& type = types[source.node] = source.loader.data().type();
    type.shape[0] = samples * batching.rows_per_sample(source.loader);
    type.dtype = default_dtype(type.dtype);
  }
  return types;
}

/// Why inference cannot have a short last batch; empty if it can.
std::string LoaderFeeds::reason_to_drop(const Batching& keeping, const std::vector<Node>& order) const {
  if (std::ranges::any_of(sources_, [](const Source& source) { return source.loader.options().equal_batches; }))
    return "a loader that is given as a list of arguments has equal batches";
  const int64_t full = ceil_div(keeping.global_size(), keeping.replicas);
  const int64_t rest = keeping.samples % keeping.global_size();
  // With no rest, resuming with another batch size may leave one. A single row would broadcast against any size.
  std::set<int64_t> sizes{rest / keeping.replicas, ceil_div(rest, keeping.replicas)};
  if (rest == 0) sizes = {std::max<int64_t>(full - 1, 1)};
  if (sizes.contains(1) && full > 1 && keeping.samples > 2) sizes.insert(full > 2 ? 2 : 3);
  std::vector<BatchTypes> shorter;
  for (const int64_t size : sizes) {
    if (size != full) shorter.push_back(batch_types(keeping, size));
  }
  if (!std::ranges::all_of(sources_, [&](const Source& source) { return keeping.fits(source.loader); })) {
    BatchTypes& last = shorter.emplace_back(batch_types(keeping, 1));
    for (const Source& source : sources_)
      last[source.node].shape[0] = (source.loader.rows() - 1) % source.loader.batch_size() + 1;
  }
  for (const BatchTypes& types : shorter) {
    if (const NodeData* node = node_fixing_batch(order, batch_types(keeping, full), types))
      return message("{} fixes the batch size", *node);
  }
  return "";
}

BatchSource* LoaderFeeds::source_of(const NodeData& node) const {
  const auto found = std::ranges::find(sources_, &node, &Source::node);
  return found != sources_.end() ? found->batches.get() : nullptr;
}

EpochPoint LoaderFeeds::point() const {
  const bool peeks = peek_ && peek_->batches_and_loads == std::pair(cursor_->batches, cursor_->loads);
  return peeks ? peek_->point : cursor_->point;
}

EpochPoint LoaderFeeds::point_of(const NodeData& node, int64_t runs_ahead) const {
  return cursor_->batching.after(point(), runs_ahead + node.attributes.integer("ahead"));
}

std::optional<double> LoaderFeeds::batch_share(int64_t runs_ahead) const {
  const Batching& batching = cursor_->batching;
  if (empty() || batching.replicas == 1) return std::nullopt;
  const EpochPoint point = batching.after(cursor_->point, runs_ahead);
  const int64_t all = batching.global_size(point);
  if (all % batching.replicas == 0) return std::nullopt;
  return static_cast<double>(batching.own_batch(point).count * batching.replicas) / static_cast<double>(all);
}

bool LoaderFeeds::next_is_short() const {
  return !empty() && cursor_->batching.own_batch(point()).count < cursor_->batching.batch_size;
}

void LoaderFeeds::cut_feeds(const std::vector<Node>& order, const std::unordered_map<const NodeData*, size_t>& slot_of,
                            std::vector<FeedType>& types) const {
  if (!next_is_short()) return;
  BatchTypes fed;
  for (const auto& [node, slot] : slot_of) {
    if (!is_placeholder(*node)) continue;
    TensorType& type = fed[node] = types[slot].type;
    type.dtype = node->types.empty() || node->guesses_dtype ? default_dtype(type.dtype) : node->types.front().dtype;
  }
  const Batching& batching = cursor_->batching;
  const BatchTypes shorter = batch_types(batching, batching.own_batch(point()).count);
  for (const auto& [node, type] : feeds_cut_to_batch(order, batch_types(batching, batching.batch_size), shorter, fed))
    types[slot_of.at(node)].type.shape = type.shape;
}

Error LoaderFeeds::with_remedy(const Error& error) const {
  const Batching& batching = cursor_->batching;
  if (empty() || batching.drops_last || (error.kind() != ErrorKind::Shape && error.kind() != ErrorKind::Index))
    return error;
  // A state that is carried from run to run is still short when the next epoch begins.
  const bool follows_short = error.kind() == ErrorKind::Shape && point().epoch > 0 && point().samples == 0 &&
                             batching.samples % batching.global_size() != 0;
  const auto ends_short = [](const Source& source) { return source.loader.rows() % source.loader.batch_size() != 0; };
  const bool is_last = batching.after(point()).samples == 0 && std::ranges::any_of(sources_, ends_short);
  if (!next_is_short() && !is_last && !follows_short) return error;
  return {error.kind(), message("{}. This batch {} the short last one of the group \"{}\". If the program needs equal "
                                "batches, give its loaders drop_last=True",
                                error.what(), follows_short ? "follows" : "is", cursor_->group)};
}

void LoaderFeeds::upload_next_batch(const NodeData& node, Device device, Stream& stream) {
  Source& source = *std::ranges::find(sources_, &node, &Source::node);
  auto& [latest, spare] = source.uploads;
  // Of several GPUs that read one loader, the first gets its batches ahead.
  if (latest.buffer.defined() && latest.buffer.device() != device) return;
  const EpochPoint next = point_of(node, 1);
  const Tensor batch = source.batches->peek(next, store_.seed());
  latest.holds.reset();
  if (!spare.buffer.defined() || spare.buffer.bytes() < batch.bytes())
    spare.buffer = Tensor::empty(batch.shape(), batch.dtype(), device);
  stream.copy(spare.buffer.data(), batch.data(), batch.bytes());
  spare.holds = {next, store_.seed()};
  std::swap(latest, spare);
}

const void* LoaderFeeds::uploaded_batch(const NodeData& node, Device device) const {
  const Uploaded& latest = std::ranges::find(sources_, &node, &Source::node)->uploads[0];
  const bool is_current = latest.holds == std::pair(point_of(node, 0), store_.seed());
  return is_current && latest.buffer.device() == device ? latest.buffer.data() : nullptr;
}

void LoaderFeeds::consume() {
  if (empty()) return;
  for (const Source& source : sources_) source.batches->note_consumed(point());
  if (peek_) peek_ = Peek{{cursor_->batches, cursor_->loads}, cursor_->batching.after(point())};
  else cursor_->advance();
}

std::vector<int64_t> LoaderFeeds::next_rows() const {
  if (empty()) return {};
  const auto shortest = std::ranges::min_element(sources_, {}, [](const Source& each) { return each.loader.rows(); });
  return shortest->batches->rows_of(point(), store_.seed());
}

/// The first row that holds the id. Empty if the graph computed it.
std::string LoaderFeeds::find_id(const BadIdError& error) const {
  // Last inputs first, since ids and labels come after the tables and scores that may hold the same number.
  std::vector<const NodeData*> pending{error.node};
  std::set<const NodeData*> seen;
  while (!pending.empty()) {
    const NodeData& node = *pending.back();
    pending.pop_back();
    for (const Node& input : node.inputs) {
      if (seen.insert(&input.data()).second) pending.push_back(&input.data());
    }
    BatchSource* source = source_of(node);
    if (source == nullptr) continue;
    const std::vector<int64_t> rows = source->rows_of(point_of(node, 0), store_.seed());
    const Tensor batch = source->peek(point_of(node, 0), store_.seed()).to(DType::Float64);
    const auto values = batch.values<double>();
    const auto found = std::ranges::find(values, static_cast<double>(error.id));
    if (found == values.end()) continue;
    const size_t row = static_cast<size_t>(found - values.begin()) / (values.size() / rows.size());
    return message("Row {} of {} holds it", rows[row], node);
  }
  return "";
}

Error LoaderFeeds::blame(const Error& error) const {
  if (error.kind() != ErrorKind::Index && error.kind() != ErrorKind::Value) return error;
  const std::vector<int64_t> rows = next_rows();
  if (rows.empty()) return error;
  const auto* bad_id = dynamic_cast<const BadIdError*>(&error);
  std::string where = bad_id != nullptr ? find_id(*bad_id) : "";
  if (where.empty()) where = message("The batch has {} of the loaders", describe_rows(rows));
  return with_remedy({error.kind(), message("{}. {}, and skip_batch(\"{}\") steps past that batch", error.what(), where,
                                            cursor_->group)});
}

}  // namespace hetu
