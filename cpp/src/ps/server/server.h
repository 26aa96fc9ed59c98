#pragma once

#include "ps/server/dispatcher.h"
#include "ps/wire/member.h"

namespace hetu::ps {

/// Admits a job's workers, and serves their requests until the job ends.
class Server {
 public:
  /// Returns once everyone has joined.
  explicit Server(const JobSettings& job);
  Server(const Server&) = delete;
  Server& operator=(const Server&) = delete;
  ~Server();

  void finish() { member_.finish(); }

 private:
  struct Caller {
    int rank = 0;
    uint64_t last_number = 0;
  };

  void run();
  void handle(Message message);
  void admit(const std::string& connection, const Hello& hello);
  void check_progress();

  Network network_;
  Doorbell bell_;
  Socket socket_;
  Member member_;
  const Welcome& welcome_;
  std::unordered_map<std::string, Caller> callers_;  // by connection
  std::vector<std::string> connections_;             // by rank
  Dispatcher dispatcher_;
  Pulse pulse_;
  int64_t beats_at_standstill_ = 0;
  WaitNotice notice_;
  std::atomic<bool> stopping_ = false;
  std::thread thread_;
};

}  // namespace hetu::ps
