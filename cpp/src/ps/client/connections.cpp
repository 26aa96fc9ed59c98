#include "ps/client/connections.h"

namespace hetu::ps {
namespace {

constexpr size_t kMaxPendingWeight = 4 * kMaxMessageBytes;
constexpr size_t kMaxPendingRequests = 1 << 14;

void add(ServerTraffic& total, const ServerTraffic& more) {
  total.bytes_sent += more.bytes_sent;
  total.bytes_received += more.bytes_received;
  total.rows_pushed += more.rows_pushed;
  total.rows_pulled += more.rows_pulled;
}

Error finished_error() {
  return {ErrorKind::Communication, "this worker has finished, and can no longer use the servers"};
}

}  // namespace

class Connections::Exchange final : public ServerReply {
 public:
  explicit Exchange(std::vector<ServerRequest> requests)
      : requests(std::move(requests)), unanswered_(this->requests.size()) {}

  bool done() override {
    const std::scoped_lock lock(mutex_);
    return unanswered_ == 0;
  }

  void wait() override {
    std::unique_lock lock(mutex_);
    sleep_until(lock, answered_, [&] { return unanswered_ == 0; });
    seen_ = true;
    if (error_) throw Error(*error_);
  }

  void note_answer(const std::optional<Error>& error) {
    const std::scoped_lock lock(mutex_);
    if (!error_) error_ = error;
    if (--unanswered_ == 0) answered_.notify_all();
  }

  bool has_unseen_error() {
    const std::scoped_lock lock(mutex_);
    return error_ && !seen_ && unanswered_ == 0;
  }

  std::vector<ServerRequest> requests;

 private:
  std::mutex mutex_;
  std::condition_variable answered_;
  size_t unanswered_;
  std::optional<Error> error_;
  bool seen_ = false;
};

Connections::Connections(const JobSettings& job)
    : network_(job),
      member_(network_, Role::Worker, JobSettings::wanted_rank(Role::Worker), "", [this] { bell_.ring(); }),
      welcome_(member_.await_start()) {
  for (const Welcome::Server& server : welcome_.servers) {
    const std::string endpoint = job.route_to(server.endpoint);
    if (!Socket::answers(endpoint)) {
      member_.fail_job({ErrorKind::Communication, message("cannot reach {} at {}", server.name, endpoint)});
      break;
    }
    sockets_.emplace_back(network_, Socket::Side::Connect, endpoint, bell_)
        .send(written(Hello{welcome_.rank, welcome_.token}));
  }
  if (const std::optional<Error> failure = member_.failure()) throw Error(*failure);
  if (!sockets_.empty()) thread_ = std::thread(&Connections::run, this);
}

Connections::~Connections() {
  {
    const std::scoped_lock lock(mutex_);
    end_ = finished_error();
  }
  bell_.ring();
  if (thread_.joinable()) thread_.join();
}

std::shared_ptr<ServerReply> Connections::send(Batch batch) {
  sweep();
  const auto exchange = std::make_shared<Exchange>(std::move(batch.requests));
  std::unique_lock lock(mutex_);
  sleep_until(lock, changed_,
              [&] { return pending_weight_ < kMaxPendingWeight && pending_.size() < kMaxPendingRequests; });
  lock.unlock();

  const std::scoped_lock in_order(sending_);
  lock.lock();
  if (end_) throw Error(*end_);
  for (const auto& [key, traffic] : batch.traffic) {
    add(traffic_[key], traffic);
    total_.rows_pushed += traffic.rows_pushed;
  }
  for (size_t index = 0; index < exchange->requests.size(); ++index) {
    ServerRequest& request = exchange->requests[index];
    request.message.set_number(++last_number_);
    pending_[last_number_] = {exchange, index};
    pending_weight_ += request.weight;
    total_.bytes_sent += static_cast<int64_t>(request.message.size());
    ++total_.messages;
  }
  lock.unlock();
  // If a server is gone, the thread finds out and fails what is pending.
  for (ServerRequest& request : exchange->requests)
    sockets_[static_cast<size_t>(request.server)].send(std::move(request.message));
  return exchange;
}

void Connections::sweep() {
  std::vector<std::shared_ptr<Exchange>> done;
  {
    const std::scoped_lock lock(mutex_);
    done.swap(retired_);
  }
  std::shared_ptr<Exchange> abandoned;
  for (std::shared_ptr<Exchange>& exchange : done) {
    if (!exchange->has_unseen_error()) continue;
    if (exchange.use_count() == 1 && !abandoned) {
      abandoned = std::move(exchange);
    } else {
      const std::scoped_lock lock(mutex_);
      retired_.push_back(std::move(exchange));
    }
  }
  if (abandoned) abandoned->wait();
}

void Connections::drain() {
  {
    std::unique_lock lock(mutex_);
    sleep_until(lock, changed_, [&] { return pending_.empty(); });
  }
  if (const std::optional<Error> failure = member_.failure()) throw Error(*failure);
  sweep();
}

void Connections::finish() {
  drain();
  std::unique_lock lock(mutex_);
  end_ = finished_error();
  const auto refused = std::exchange(retired_, {});
  lock.unlock();
  bell_.ring();
  for (const std::shared_ptr<Exchange>& exchange : refused) exchange->wait();
  member_.finish();
}

bool Connections::ended() const {
  const std::scoped_lock lock(mutex_);
  return end_.has_value();
}

ServerTraffic Connections::traffic(std::optional<int64_t> key) const {
  const std::scoped_lock lock(mutex_);
  if (!key) return total_;
  return traffic_.contains(*key) ? traffic_.at(*key) : ServerTraffic{};
}

std::map<int64_t, ServerTraffic> Connections::traffic_by_key() const {
  const std::scoped_lock lock(mutex_);
  return traffic_;
}

void Connections::run() {
  std::vector<Socket*> sockets;
  sockets.reserve(sockets_.size());
  for (Socket& socket : sockets_) sockets.push_back(&socket);
  try {
    for (Pulse pulse(member_.timeout()); !ended() && !member_.failure();
         Socket::await(sockets, pulse.seconds_to_beat())) {
      pulse.timeout = member_.timeout();
      const bool checks = pulse.beats();
      for (size_t server = 0; server < sockets.size(); ++server) {
        while (const std::optional<Message> message = sockets[server]->receive()) take(server, *message);
        require(!checks || sockets[server]->connected() || ended(), ErrorKind::Communication,
                "{} died, or the connection to it broke", welcome_.servers[server].name);
      }
    }
  } catch (const std::exception&) {
    member_.fail_job(current_error());
  }
  const std::scoped_lock lock(mutex_);
  if (!end_) end_ = member_.failure();
  for (const auto& [number, pending] : std::exchange(pending_, {})) retire(pending, end_);
}

void Connections::take(size_t server, const Message& message) {
  Reader reader(message.bytes);
  const uint64_t number = Reader::number_of(message.bytes);
  std::optional<Error> error;
  if (reader.kind() == Kind::Error) error = reader.error();
  if (number == 0 && error) throw Error(*error);
  if (number == 0) return;  // The answer to its hello.

  std::unique_lock lock(mutex_);
  const auto found = pending_.find(number);
  expect(found != pending_.end(), "{} answers request {}, which is not under way", welcome_.servers[server].name,
         number);
  const Pending& pending = found->second;
  total_.bytes_received += std::ssize(message.bytes);
  for (const ServerRequest::Taker& taker : pending.exchange->requests[pending.request].takers) {
    if (error) break;
    lock.unlock();
    const size_t before = reader.left();
    const int64_t rows = taker.take(reader);
    lock.lock();
    add(traffic_[taker.key], {.bytes_received = static_cast<int64_t>(before - reader.left()), .rows_pulled = rows});
    total_.rows_pulled += rows;
  }
  retire(pending, error);
  pending_.erase(number);
}

void Connections::retire(const Pending& pending, const std::optional<Error>& error) {
  pending_weight_ -= pending.exchange->requests[pending.request].weight;
  pending.exchange->note_answer(error);
  if (pending.exchange->done()) retired_.push_back(pending.exchange);
  changed_.notify_all();
}

}  // namespace hetu::ps
