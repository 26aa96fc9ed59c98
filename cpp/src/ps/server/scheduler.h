#pragma once

#include <atomic>
#include <map>

#include "ps/wire/control.h"
#include "ps/wire/transport.h"
#include "ps/wire/waiting.h"

namespace hetu::ps {

/// Introduces a job's processes to each other, watches their heartbeats, and tells all of them when and why it ends.
class Scheduler {
 public:
  /// It listens when this returns.
  explicit Scheduler(const JobSettings& job);
  Scheduler(const Scheduler&) = delete;
  Scheduler& operator=(const Scheduler&) = delete;
  ~Scheduler();

  /// Returns once everyone has joined.
  void await_start() { await(started_); }

  /// Lets the job end when everyone else has finished.
  void end_with_the_others();

  /// Returns once everyone has finished, and throws if the job fails.
  void finish();

 private:
  struct Peer {
    Join join;
    int rank = 0;
    int64_t missed = 0;    ///< Beats.
    bool resting = false;  ///< A worker that needs no servers now. If it vanishes, it has finished.
    bool meeting = false;  ///< A worker that waits at a barrier.
    std::string text;      ///< What it has brought there.
    bool finished = false;
    bool gone = false;

    std::string name() const { return message("{} ({})", name_of(join.role, rank), join.process); }
  };

  void run();
  void watch();
  void handle(const Message& message);
  void admit(const std::string& connection, const Join& join);
  int free_rank(const Join& join);
  void start();
  void agree_on_timeout();
  void check_peers();
  void send_beats();
  void note_finished(Peer& peer);
  const Peer* absent_from_meeting() const;
  void end_meeting_if_complete();
  void say_goodbye(const std::optional<Error>& failure);
  void await(const bool& condition);
  Peer* find(Role role, int rank);
  std::string awaited();

  Network network_;
  Doorbell bell_;
  Socket socket_;
  std::optional<Descriptor> reserved_port_;
  std::map<std::string, Peer> peers_;  // by connection
  Pulse pulse_;
  int64_t beats_since_join_ = 0;
  std::optional<int64_t> beats_since_arrival_;  // of the last worker at a barrier, while any waits there
  WaitNotice notice_;
  std::atomic<bool> finishing_ = false;
  std::atomic<bool> stopping_ = false;

  std::mutex mutex_;
  std::condition_variable changed_;
  bool started_ = false;
  bool ended_ = false;
  std::optional<Error> failure_;
  std::thread thread_;
};

}  // namespace hetu::ps
