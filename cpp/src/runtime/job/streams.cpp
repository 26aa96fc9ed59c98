#include "runtime/job/streams.h"

#include <algorithm>
#include <sstream>

#include "backend/waiting.h"
#include "hetu/core/timeout.h"
#include "ops/variable.h"
#include "runtime/servers/served_variables.h"

namespace hetu {
namespace {

constexpr char kHasBatch = '+';
constexpr char kHasNone = '-';

const Feed* feed_for(const std::vector<Feed>& feeds, const Node& placeholder) {
  const auto found = std::ranges::find(feeds, placeholder, &Feed::placeholder);
  return found == feeds.end() ? nullptr : &*found;
}

/// For each dense feed: its place among `placeholders`, its dtype, its rank and its extents.
std::string describe_feeds(const std::vector<Node>& placeholders, const std::vector<Feed>& feeds) {
  std::string text;
  for (size_t place = 0; place < placeholders.size(); ++place) {
    const Feed* feed = feed_for(feeds, placeholders[place]);
    const Tensor* tensor = feed != nullptr ? std::get_if<Tensor>(&feed->value) : nullptr;
    if (tensor == nullptr || !tensor->defined()) continue;
    text += message(" {} {} {}", place, static_cast<int>(tensor->dtype()), tensor->shape().rank());
    for (const int64_t extent : tensor->shape()) text += message(" {}", extent);
  }
  return text;
}

}  // namespace

/// A table on the servers with two counts for each worker: how often it has asked, and the last of those times that it
/// had a batch. Only a worker that has none reads it, so the others never wait.
class StreamAgreement::Progress {
 public:
  explicit Progress(std::shared_ptr<ServerClient> client) : client_(std::move(client)), key_(client_->fresh_key()) {
    client_->declare({{key_, ServedTensor::Kind::Dense, {DType::Float64, {client_->workers(), 2}}}});
  }
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;

  bool any_has_batch(bool own) {
    ++asked_;
    add(1, own ? asked_ - std::exchange(had_, asked_) : 0);
    if (own) return true;
    const Tensor table = Tensor::empty({client_->workers(), 2}, DType::Float64);
    const std::span<const double> counts = table.values<double>();
    Backoff wait;
    for (;; wait.pause()) {
      client_->read(key_, 0, 0, table);
      std::optional<size_t> awaited;
      for (size_t worker = 0; 2 * worker < counts.size(); ++worker) {
        if (counts[2 * worker + 1] >= asked_) return true;
        if (counts[2 * worker] < asked_) awaited = worker;
      }
      if (!awaited) return false;
      require(wait.seconds() < job_timeout(), ErrorKind::Timeout,
              "worker {} has run out of batches, and has waited {} s to hear whether worker {} has", client_->rank(),
              job_timeout(), *awaited);
    }
  }

 private:
  static constexpr double kForEver = 1e15;

  void add(double asked, double had) {
    if (reply_) reply_->wait();
    const ServerPush push{key_, Tensor::from(std::vector{asked, had}, {1, 2}),
                          Tensor::from(std::vector<int64_t>{client_->rank()}, {1})};
    reply_ = client_->exchange({&push, 1}, {});
  }

  void leave() {
    if (std::exchange(left_, true)) return;
    add(kForEver, 0);
    reply_->wait();
    client_->release(key_);
  }

  std::shared_ptr<ServerClient> client_;
  int64_t key_;
  double asked_ = 0;
  double had_ = 0;
  bool left_ = false;
  std::shared_ptr<ServerReply> reply_;
  ShutdownHook shutdown_hook_{client_, [this] { leave(); }};
};

StreamAgreement::StreamAgreement(const Job& job) : job_(job) {}
StreamAgreement::~StreamAgreement() = default;

/// By rank. A worker that has finished with the servers has an empty text.
std::vector<std::string> StreamAgreement::gather(const std::string& own) const {
  if (!job_.divided()) return job_.servers->client().all_gather(own);
  const Tensor bytes = Tensor::from(std::vector<uint8_t>(own.begin(), own.end()), {std::ssize(own)});
  std::vector<std::string> texts;
  if (started_) {
    const Tensor all = Communicator::world().all_gather(bytes);
    for (const uint8_t mark : all.values<uint8_t>()) texts.emplace_back(1, static_cast<char>(mark));
    return texts;
  }
  for (const Tensor& each : Communicator::world().all_gather_each(bytes))
    texts.emplace_back(static_cast<const char*>(each.data()), each.bytes());
  return texts;
}

bool StreamAgreement::agree(const std::vector<Node>& fetches, const std::vector<Feed>& feeds,
                            const std::vector<Node>& ran_out) {
  const bool has_batch = ran_out.empty();
  if (agreed_) return true;
  stand_ins_.clear();
  for (const Node& node : ran_out) stand_ins_.push_back(node.id());
  share_ = has_batch ? std::nullopt : std::optional(0.0);
  if (progress_) return agreed_ = progress_->any_has_batch(has_batch);

  // At first they also tell their feeds' types, for a replica whose stream is empty.
  std::vector<Node> placeholders = started_ ? std::vector<Node>{} : topological_order(fetches);
  std::erase_if(placeholders, [](const Node& node) { return !is_placeholder(node.data()); });
  const std::vector<std::string> texts =
      gather((has_batch ? kHasBatch : kHasNone) + describe_feeds(placeholders, feeds));
  const Workers& workers = job_.topology->workers;
  std::vector<bool> active(static_cast<size_t>(workers.replica_count()), true);
  for (int rank = 0; rank < workers.size(); ++rank) {
    const std::string& text = texts[static_cast<size_t>(rank)];
    require(text.empty() || text[0] == kHasBatch || text[0] == kHasNone, ErrorKind::Communication,
            "rank {} takes a step on its stream of batches, but rank {} does something else", workers.rank(), rank);
    if (!text.starts_with(kHasBatch)) active[static_cast<size_t>(workers.replica_of(rank))] = false;
  }
  const auto count = std::ranges::count(active, true);
  if (count == 0) return false;

  const bool in_step = job_.divided() || job_.options.servers.staleness == 0;
  if (!active[static_cast<size_t>(workers.replica())]) share_ = 0;
  else if (in_step && count < std::ssize(active))
    share_ = static_cast<double>(active.size()) / static_cast<double>(count);
  if (!std::exchange(started_, true)) {
    const int donor =
        workers.peers(workers.rank())[static_cast<size_t>(std::ranges::find(active, true) - active.begin())];
    if (!has_batch) make_zeros(placeholders, texts[static_cast<size_t>(donor)].substr(1));
    if (!in_step) progress_ = std::make_unique<Progress>(join_servers());
  }
  return agreed_ = true;
}

void StreamAgreement::make_zeros(const std::vector<Node>& placeholders, const std::string& types) {
  std::istringstream words(types);
  size_t place = 0;
  int dtype = 0;
  for (int rank = 0; words >> place >> dtype >> rank;) {
    Shape shape = Shape::filled(rank, 0);
    for (int axis = 0; axis < rank; ++axis) words >> shape[axis];
    if (place < placeholders.size() && std::ranges::count(stand_ins_, placeholders[place].id()) > 0)
      zeros_.push_back({placeholders[place], Tensor::full(shape, 0, static_cast<DType>(dtype))});
  }
}

void StreamAgreement::apply(PlanOptions& options) const {
  if (!agreed_) return;
  options.batch_share = share_;
  options.stand_ins = stand_ins_;
}

std::optional<std::vector<Feed>> StreamAgreement::completed(const std::vector<Feed>& feeds) const {
  if (!agreed_ || stand_ins_.empty() || zeros_.empty()) return std::nullopt;
  std::vector<Feed> all = feeds;
  for (const Feed& zeros : zeros_) {
    if (feed_for(feeds, zeros.placeholder) == nullptr) all.push_back(zeros);
  }
  return all;
}

}  // namespace hetu
