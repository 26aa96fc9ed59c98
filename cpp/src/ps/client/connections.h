#pragma once

#include <deque>
#include <unordered_map>

#include "ps/client/batch.h"
#include "ps/wire/member.h"

namespace hetu::ps {

/// A worker's place in a job: its connections to the servers, and the thread that takes their replies.
class Connections {
 public:
  /// Returns once everyone has joined.
  explicit Connections(const JobSettings& job);
  Connections(const Connections&) = delete;
  Connections& operator=(const Connections&) = delete;
  ~Connections();

  /// Waits only while much is under way already.
  std::shared_ptr<ServerReply> send(Batch batch);

  /// Waits for all replies. Throws if the job has failed, or a request whose reply was dropped unread.
  void drain();

  /// Drains, throws any refusal that nobody has seen, and waits for the other roles. Requests throw from then on.
  void finish();
  bool ended() const;

  ServerTraffic traffic(std::optional<int64_t> key) const;
  std::map<int64_t, ServerTraffic> traffic_by_key() const;

  const JobSettings& job() const { return network_.job; }
  Member& member() { return member_; }
  int rank() const { return welcome_.rank; }

 private:
  class Exchange;

  struct Pending {
    std::shared_ptr<Exchange> exchange;
    size_t request = 0;
  };

  void run();
  void take(size_t server, const Message& message);
  void retire(const Pending& pending, const std::optional<Error>& error);

  /// Frees the exchanges that are done. The thread must not: dropping a tensor may need another language's lock.
  void sweep();

  Network network_;
  Doorbell bell_;
  Member member_;
  const Welcome& welcome_;
  std::deque<Socket> sockets_;
  std::mutex sending_;  // keeps the numbers in order, and the pieces of a push together

  mutable std::mutex mutex_;
  std::condition_variable changed_;
  uint64_t last_number_ = 0;
  std::unordered_map<uint64_t, Pending> pending_;  // by number
  size_t pending_weight_ = 0;
  std::vector<std::shared_ptr<Exchange>> retired_;
  std::optional<Error> end_;
  ServerTraffic total_;
  std::map<int64_t, ServerTraffic> traffic_;
  std::thread thread_;
};

}  // namespace hetu::ps
